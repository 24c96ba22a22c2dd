"""Compute Engine's machine types in each zone, with their prices."""

import asyncio
import logging

from jobsctl.providers.common.catalog_csv import InstanceType, PriceRow
from jobsctl.providers.common.prices import CloudCatalog, select_regions
from jobsctl.providers.errors import PermanentError, ProviderError
from jobsctl.providers.gcp.api import Api
from jobsctl.providers.gcp.billing import Rates
from jobsctl.providers.gcp.hardware import can_attach_gpus, instance_type_of, with_attached_gpus

log = logging.getLogger(__name__)

_GPU_HOSTS = "n1-(standard|highmem)-[0-9]+"
_MIN_CPUS_PER_GPU = 4


class PriceCatalog(CloudCatalog[Api]):
    """GCP's catalog, from the Compute and Cloud Billing APIs."""

    valid_types = "[a-z0-9-]+"
    default_types = "(e2|n2|n2d)-(standard|highmem|highcpu)-[0-9]+|(a2|a3|a4|g2|g4)-[a-z]+-[0-9]+g?"

    async def zones(self) -> dict[str, list[str]]:
        """The zones of each region, cached."""
        return await self.api.cache.get("zones", self.api.zones, seconds=3600, failure_seconds=5)

    async def usable_regions(self, allowed: set[str] | None) -> set[str]:
        try:
            known = set(await self.zones())
        except ProviderError:
            known = self.prices.cached_regions()
            if known.isdisjoint(allowed or known):
                raise
        return select_regions(known, allowed)

    async def fetch(self, region: str, type_name: str | None) -> list[PriceRow]:
        zones = (await self.zones())[region]
        rates, by_zone = await asyncio.gather(
            self.api.cache.get("rates", self._rates),
            asyncio.gather(*(self._types(zone, type_name) for zone in zones)),
        )
        rows = []
        for zone, vm_types in zip(zones, by_zone, strict=True):
            for each in vm_types:
                price, spot_price = (rates.price(each, region, spot) for spot in (False, True))
                rows.append(PriceRow(each, region, zone, price, spot_price))
        return rows

    async def _types(self, zone: str, type_name: str | None) -> list[InstanceType]:
        pattern = type_name or f"{self.default_types}|{_GPU_HOSTS}"
        types, gpus = await asyncio.gather(
            self.api.pages(
                f"~/zones/{zone}/machineTypes",
                filter=f'name eq "{pattern}"',
                fields="name,guestCpus,memoryMb,architecture,accelerators",
            ),
            self.api.pages(f"~/zones/{zone}/acceleratorTypes"),
        )
        max_gpus = {each["name"]: each["maximumCardsPerInstance"] for each in gpus}
        plain = list(filter(None, map(instance_type_of, types)))
        with_gpus = [each for host in plain for each in with_attached_gpus(host, max_gpus)]
        if not type_name:
            plain = [each for each in plain if not can_attach_gpus(each.name)]
            with_gpus = [t for t in with_gpus if t.cpus >= _MIN_CPUS_PER_GPU * t.accelerator_count]
        return plain + with_gpus

    async def _rates(self) -> Rates:
        try:
            return await Rates.fetch(self.api)
        except PermanentError as error:  # jobs can run without prices
            log.warning("GCP's prices are unknown: %s", error)
            return Rates({})
