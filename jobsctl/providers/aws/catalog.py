"""Instance types, their zones and their prices: from AWS, or else from the table that we ship."""

import asyncio
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache, partial
from importlib.resources import files

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.providers.aws.api import Api, chunks, filters
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Row, Shape, read_csv
from jobsctl.providers.common.prices import PriceBook, available
from jobsctl.providers.errors import PermanentError, ProviderError
from jobsctl.providers.vm.api import Json
from jobsctl.spec import Candidate

log = logging.getLogger(__name__)

# Those chosen from when a job names no type. Any other is looked up when a job names it.
FAMILIES = ("g*", "p*", "m6i.*", "m7i.*", "c6i.*", "c7i.*", "r6i.*", "r7i.*")
SHIPPED_REGION = "us-east-1"
PRICE_LIST_REGION = "us-east-1"  # where the Price List API is served, for all regions
# SkyPilot's names for devices that AWS tells apart only by their memory.
_LARGER_MODELS = {("A100", 81920): "A100-80GB", ("V100", 32768): "V100-32GB"}
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


@dataclass
class PriceCatalog:
    api: Api
    book: PriceBook
    memo: SingleFlight
    _shapes: dict[str, Shape | None] = field(default_factory=dict)
    _describing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def regions(self) -> list[str]:
        """Those that the account has enabled."""
        describe = partial(self.api.pages, "ec2", None, "DescribeRegions", "Regions")
        found = await self.memo.get("regions", describe, seconds=3600, failure_seconds=60)
        return sorted(region["RegionName"] for region in found)

    async def catalogs(self, candidate: Candidate, wanted: set[str] | None) -> Sequence[Catalog]:
        named = candidate.instance_type
        if named and not re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", named):
            raise PermanentError(f"there is no instance type {named}")
        if named and any(fnmatchcase(named, family) for family in FAMILIES):
            named = None
        regions = await self._usable_regions(wanted)
        if zone := candidate.zone:  # a zone's name starts with its region's
            regions = [region for region in regions if zone.startswith(region)]
        return await available(self._catalog(region, named) for region in regions)

    async def _usable_regions(self, wanted: set[str] | None) -> list[str]:
        try:
            enabled = await self.regions()
        except ProviderError:
            cached = self.book.cached_regions()
            if known := [r for r in sorted({SHIPPED_REGION, *cached}) if not wanted or r in wanted]:
                return known
            raise
        if wanted and wanted.isdisjoint(enabled):
            names = ", ".join(sorted(wanted))
            raise PermanentError(f"the account has no region {names}, only {', '.join(enabled)}")
        return [region for region in enabled if not wanted or region in wanted]

    async def _catalog(self, region: str, named: str | None) -> Catalog:
        fetch = partial(self._fetch, region, (named,) if named else FAMILIES)
        try:
            return await self.book.fetched(region, named, fetch)
        except (ProviderError, TimeoutError):
            if region == SHIPPED_REGION and not named:
                return shipped()
            raise

    async def _fetch(self, region: str, patterns: Sequence[str]) -> list[Row]:
        offerings = await self.api.pages(
            *("ec2", region, "DescribeInstanceTypeOfferings", "InstanceTypeOfferings"),
            LocationType="availability-zone",
            Filters=filters({"instance-type": patterns}),
        )
        shapes = await self._describe(region, {each["InstanceType"] for each in offerings})
        prices, spot_prices = await asyncio.gather(
            self._prices(region, sorted(shapes)), self._spot_prices(region, sorted(shapes))
        )
        return [
            Row(shapes[name], region, zone, prices.get(name), spot_prices.get((name, zone)))
            for name, zone in sorted((e["InstanceType"], e["Location"]) for e in offerings)
            if name in shapes
        ]

    async def _describe(self, region: str, names: set[str]) -> dict[str, Shape]:
        """A type is the same in every region, and its description is long."""
        async with self._describing:
            for chunk in chunks(sorted(names - self._shapes.keys()), 100):
                types = await self.api.pages(
                    "ec2", region, "DescribeInstanceTypes", "InstanceTypes", InstanceTypes=chunk
                )
                self._shapes |= {each["InstanceType"]: shape_of(each) for each in types}
        return {name: shape for name in names if (shape := self._shapes.get(name))}

    async def _prices(self, region: str, names: Sequence[str]) -> dict[str, float]:
        terms = [
            {"Type": "TERM_MATCH", "Field": name, "Value": value}
            for name, value in {"regionCode": region, **_PLAIN_LINUX}.items()
        ]
        prices: dict[str, float] = {}
        try:
            for chunk in chunks(names, 50):
                of_types = {"Type": "ANY_OF", "Field": "instanceType", "Value": ",".join(chunk)}
                products = await self.api.pages(
                    *("pricing", PRICE_LIST_REGION, "GetProducts", "PriceList"),
                    ServiceCode="AmazonEC2",
                    Filters=[*terms, of_types],
                )
                prices.update(price for text in products for price in _hourly(json.loads(text)))
        except PermanentError as error:  # a permission that jobs can do without
            log.warning("On-demand prices in %s are unknown: %s", region, error)
            rows = (row for rows in shipped().rows.values() for row in rows)
            return {r.shape.name: r.price for r in rows if r.region == region and r.price}
        return prices

    async def _spot_prices(self, region: str, names: Sequence[str]) -> dict[tuple[str, str], float]:
        history = []
        for chunk in chunks(names, 200):
            history += await self.api.pages(
                *("ec2", region, "DescribeSpotPriceHistory", "SpotPriceHistory"),
                InstanceTypes=chunk,
                ProductDescriptions=["Linux/UNIX"],
                StartTime=datetime.now(UTC),  # gives the price in force
            )
        history.sort(key=lambda each: each["Timestamp"])
        return {(e["InstanceType"], e["AvailabilityZone"]): float(e["SpotPrice"]) for e in history}


@cache
def shipped() -> Catalog:
    return Catalog("aws", read_csv((files(__package__) / "prices.csv").read_text()))


def shape_of(info: Json) -> Shape | None:
    """None for a type with a slice of a GPU, or another maker's, which our images cannot drive."""
    (gpu, *_) = info.get("GpuInfo", {}).get("Gpus") or [{}]
    if gpu and not (gpu["Count"] and gpu["Manufacturer"] == "NVIDIA"):
        return None
    mib = gpu.get("MemoryInfo", {}).get("SizeInMiB")
    name = gpu.get("Name", "").replace(" ", "-")
    return Shape(
        info["InstanceType"],
        float(info["VCpuInfo"]["DefaultVCpus"]),
        info["MemoryInfo"]["SizeInMiB"] / 1024,
        _LARGER_MODELS.get((name, mib), name) or None,
        float(gpu.get("Count", 0)),
        mib,
        "arm64" in info["ProcessorInfo"]["SupportedArchitectures"],
        info["NetworkInfo"].get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
    )


def _hourly(product: Json) -> list[tuple[str, float]]:
    return [
        (product["product"]["attributes"]["instanceType"], price)
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        if (price := float(dimension["pricePerUnit"].get("USD", 0)))
    ]
