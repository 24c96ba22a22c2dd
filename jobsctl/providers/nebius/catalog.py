"""A region's platforms and presets, with their prices from Nebius's calculator."""

import asyncio
import logging
from dataclasses import dataclass

from jobsctl.providers.common.catalog_csv import Row, Shape
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.nebius.api import Api
from jobsctl.providers.vm.api import Json

log = logging.getLogger(__name__)

_PREEMPTIBLE: Json = {"preemptible": {"on_preemption": "STOP"}, "follows_spot_price": {}}
_HOURLY = {"filter_aggregation_unit_values": ["FILTER_AGGREGATION_UNIT_HOUR"]}


def rental(instance_type: str, spot: bool) -> Json:
    """The part of an instance's spec that sets its price."""
    platform, _, preset = instance_type.partition("_")
    return {"resources": {"platform": platform, "preset": preset}} | (_PREEMPTIBLE if spot else {})


@dataclass(frozen=True)
class PriceCatalog:
    api: Api
    region: str
    project: str

    async def rows(self) -> list[Row]:
        platforms = await self.api.listed("Platform", self.project)
        return await asyncio.gather(
            *(
                self._row(each, size)
                for each in platforms
                for size in each["spec"].get("presets", ())
            )
        )

    async def price(self, instance_type: str, spot: bool) -> float | None:
        create = {
            "@type": "type.googleapis.com/nebius.compute.v1.CreateInstanceRequest",
            "metadata": {"parent_id": self.project},
            "spec": rental(instance_type, spot),
        }
        estimate = await self.api.call(
            "Calculator.EstimateBatch",
            resource_specs=[{"spec": create}],
            currency="usd",
            filter_aggregation_unit=_HOURLY,
        )
        for total in estimate.get("total_costs", ()):
            if total["aggregation_unit"].get("unit") == "hour" and "general" in total:
                return float(total["general"]["total"].get("cost", 0)) or None
        return None

    async def _row(self, platform: Json, preset: Json) -> Row:
        shape = _shape(platform, preset)
        price = spot_price = None
        try:
            price = await self.price(shape.name, spot=False)
            if platform.get("status", {}).get("allowed_for_preemptibles"):
                spot_price = await self.price(shape.name, spot=True)
        except PermanentError as error:  # jobs can do without
            log.info("A price of %s in %s is unknown: %s", shape.name, self.region, error)
        return Row(shape, self.region, None, price, spot_price)


def _shape(platform: Json, preset: Json) -> Shape:
    name, size = platform["metadata"]["name"], preset["resources"]
    count = int(size.get("gpu_count", 0))
    gpu = name.removeprefix("gpu-").partition("-")[0].upper() if count else None  # gpu-h100-sxm
    return Shape(
        f"{name}_{preset['name']}",
        float(size["vcpu_count"]),
        float(size["memory_gibibytes"]),
        gpu,
        float(count),
        1024 * int(platform["spec"].get("gpu_memory_gigabytes", 0)) or None,
        arm=bool(gpu and gpu.startswith(("GB", "GH"))),  # these come with Grace CPUs
    )
