"""The machine types of each zone, with their prices."""

import asyncio
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Row, Shape
from jobsctl.providers.common.prices import PriceBook, available
from jobsctl.providers.errors import PermanentError, ProviderError
from jobsctl.providers.gcp.api import Api
from jobsctl.providers.gcp.billing import Rates
from jobsctl.providers.gcp.hardware import shape_of, split, takes_gpus, with_added_gpus
from jobsctl.spec import Candidate

log = logging.getLogger(__name__)

# Those chosen from when a job names no type. Any other is looked up when a job names it.
_USUAL = "(e2|n2|n2d)-(standard|highmem|highcpu)-[0-9]+|(a2|a3|a4|g2|g4)-[a-z]+-[0-9]+g?"
_GPU_HOSTS = "n1-(standard|highmem)-[0-9]+"
_LEAST_CPUS_PER_GPU = 4


@dataclass(frozen=True)
class PriceCatalog:
    api: Api
    book: PriceBook
    memo: SingleFlight

    async def zones(self) -> dict[str, list[str]]:
        return await self.memo.get("zones", self.api.zones, seconds=3600, failure_seconds=5)

    async def catalogs(self, candidate: Candidate, wanted: set[str] | None) -> Sequence[Catalog]:
        named = candidate.instance_type and split(candidate.instance_type)[0]
        if named and not re.fullmatch(r"[a-z0-9-]+", named):
            raise PermanentError(f"there is no instance type {named}")
        if named and re.fullmatch(_USUAL, named):
            named = None
        tables = (
            self.book.fetched(r, named, partial(self._fetch, r, named))
            for r in await self._regions(wanted)
            if not candidate.zone or candidate.zone.startswith(f"{r}-")
        )
        return await available(tables)

    async def _regions(self, wanted: set[str] | None) -> list[str]:
        try:
            known = set(await self.zones())
        except ProviderError:
            known = self.book.cached_regions()
            if known.isdisjoint(wanted or known):
                raise
        if wanted and wanted.isdisjoint(known):
            names = ", ".join(sorted(wanted))
            raise PermanentError(f"GCP has no region {names}, only {', '.join(sorted(known))}")
        return sorted(known & (wanted or known))

    async def _fetch(self, region: str, named: str | None) -> list[Row]:
        zones = (await self.zones())[region]
        rates, by_zone = await asyncio.gather(
            self.memo.get("rates", self._rates),
            asyncio.gather(*(self._shapes(zone, named) for zone in zones)),
        )
        return [
            Row(shape, region, zone, *(rates.price(shape, region, spot) for spot in (False, True)))
            for zone, shapes in zip(zones, by_zone, strict=True)
            for shape in shapes
        ]

    async def _shapes(self, zone: str, named: str | None) -> list[Shape]:
        pattern = named or f"{_USUAL}|{_GPU_HOSTS}"
        types, gpus = await asyncio.gather(
            self.api.pages(
                f"~/zones/{zone}/machineTypes",
                filter=f'name eq "{pattern}"',
                fields="name,guestCpus,memoryMb,architecture,accelerators",
            ),
            self.api.pages(f"~/zones/{zone}/acceleratorTypes"),
        )
        on_sale = {each["name"]: each["maximumCardsPerInstance"] for each in gpus}
        plain = list(filter(None, map(shape_of, types)))
        added = [each for shape in plain for each in with_added_gpus(shape, on_sale)]
        if not named:
            plain = [shape for shape in plain if not takes_gpus(shape.name)]
            added = [s for s in added if s.cpus >= _LEAST_CPUS_PER_GPU * s.accelerator_count]
        return plain + added

    async def _rates(self) -> Rates:
        try:
            return await Rates.fetch(self.api)
        except PermanentError as error:  # jobs can do without
            log.warning("GCP's prices are unknown: %s", error)
            return Rates({})
