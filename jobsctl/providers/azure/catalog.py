"""The sizes that a subscription may rent in each region, and their list prices."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.providers.azure.api import Api, root
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Row, Shape
from jobsctl.providers.common.prices import PriceBook, available
from jobsctl.providers.errors import PermanentError, ProviderError
from jobsctl.providers.vm.api import Json
from jobsctl.spec import Candidate

log = logging.getLogger(__name__)

# Those chosen from when a job names no size. Any other is looked up when a job names it.
_USUAL = re.compile(r"Standard_([DE]\d+a?s_v5|F\d+s_v2|N[CD].*)")
_USUAL_FRAGMENTS = ("s_v5", "s_v2", "Standard_N")  # the price list knows no patterns
# Azure tells how many GPUs a size has, but not which. Model, and GiB of each.
_GPUS = {
    r"NC\d+as_T4_v3": ("T4", 16),
    r"ND96asr_(A100_)?v4": ("A100", 40),
    r"NC\d+ads_A100_v4|ND96amsr?_A100_v4": ("A100-80GB", 80),
    r"NC\d+adi?s_H100_v5": ("H100", 94),
    r"ND96isr?_H100_v5": ("H100", 80),
    r"ND96isr_H200_v5": ("H200", 141),
}


@dataclass(frozen=True)
class PriceCatalog:
    api: Api
    book: PriceBook
    memo: SingleFlight

    async def regions(self) -> dict[str, bool]:
        """Each with whether Azure recommends it. The others are small, or closed to most."""
        ask = partial(self.api.pages, f"{root()}/locations")
        found = await self.memo.get("regions", ask, seconds=3600, failure_seconds=10)
        return {
            each["name"]: each["metadata"].get("regionCategory") == "Recommended"
            for each in found
            if each["metadata"]["regionType"] == "Physical"
        }

    async def catalogs(self, candidate: Candidate, wanted: set[str] | None) -> Sequence[Catalog]:
        named = candidate.instance_type
        if named and not re.fullmatch(r"Standard_[\w-]+", named):
            raise PermanentError(f"there is no instance type {named}")
        if named and _USUAL.fullmatch(named):
            named = None
        known = await self.regions()
        regions = sorted(
            r for r, is_usual in known.items() if (r in wanted if wanted else is_usual)
        )
        if wanted and not regions:
            names = ", ".join(sorted(wanted))
            raise PermanentError(
                f"the subscription has no region {names}; see `jobsctl check azure`"
            )
        return await available(
            self.book.fetched(r, named, partial(self._fetch, r, named)) for r in regions
        )

    async def prices(self, region: str, fragments: Sequence[str]) -> dict[tuple[str, bool], float]:
        """By size and whether it is spot."""
        sizes = " or ".join(f"contains(armSkuName, '{each}')" for each in fragments)
        items = await self.api.retail_prices(
            "serviceName eq 'Virtual Machines' and priceType eq 'Consumption'"
            f" and armRegionName eq '{region}' and ({sizes})"
        )
        return {
            (item["armSkuName"], item["skuName"].endswith(" Spot")): float(item["retailPrice"])
            for item in sorted(items, key=lambda item: item["effectiveStartDate"])
            if item["retailPrice"] > 0
            and not item["skuName"].endswith("Low Priority")
            and not re.search(r"(?i)\bwin(dows)?\b|cloud ?services", item["productName"])
        }

    async def _fetch(self, region: str, named: str | None) -> list[Row]:
        path = f"{root()}/providers/Microsoft.Compute/skus"
        shapes = [
            shape
            for sku in await self.api.pages(path, **{"$filter": f"location eq '{region}'"})
            if (sku["name"] == named if named else _USUAL.fullmatch(sku["name"]))
            and (shape := _shape_of(sku))
        ]
        try:
            prices = await self.prices(region, (named,) if named else _USUAL_FRAGMENTS)
        except ProviderError as error:
            if region in self.book.cached_regions():
                raise  # old prices are better than none
            log.warning("Azure's prices in %s are unknown: %s", region, error)
            prices = {}
        return [
            Row(s, region, None, prices.get((s.name, False)), prices.get((s.name, True)))
            for s in shapes
        ]


def _shape_of(sku: Json) -> Shape | None:
    """None for a size that the subscription may not use, or that our images cannot drive."""
    can = {each["name"]: each["value"] for each in sku.get("capabilities") or ()}
    is_barred = any(each["type"] == "Location" for each in sku.get("restrictions") or ())
    if sku["resourceType"] != "virtualMachines" or is_barred:
        return None
    name, count = sku["name"], float(can.get("GPUs", 0))
    known = (gpu for sizes, gpu in _GPUS.items() if re.fullmatch(f"Standard_({sizes})", name))
    model, gib = next(known, (None, 0))
    if bool(count) != bool(model) or "V2" not in can.get("HyperVGenerations", ""):
        return None
    return Shape(
        name,
        float(can.get("vCPUsAvailable") or can["vCPUs"]),
        float(can["MemoryGB"]),
        model,
        count,
        gib * 1024 or None,
        can.get("CpuArchitectureType") == "Arm64",
    )
