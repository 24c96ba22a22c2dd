"""Computes prices from the Cloud Billing catalog, which lists vCPUs, memory and GPUs apart."""

import re
from dataclasses import dataclass
from typing import Self

from jobsctl.providers.common.catalog_csv import InstanceType
from jobsctl.providers.gcp.api import Api
from jobsctl.providers.gcp.hardware import GPUS, TYPE_OF_GPU

SKUS = "v1/services/6F81-5844-456A/skus"  # Compute Engine's
_FIELDS = "description,serviceRegions,pricingInfo/pricingExpression/tieredRates/unitPrice"
# Only the description tells spot apart: some spot SKUs have the usage type OnDemand.
_DESCRIPTION = re.compile(
    r"(?P<spot>Spot Preemptible )?(?P<part>.+?)(?P<gpu_spot> attached to Spot Preemptible VMs)?"
    r" running in .+"
)
# By the start of a machine type's name. Any other series is billed as in "N2 Instance".
_BILLED_AS = {
    "n1-": "N1 Predefined Instance",
    "n2d-": "N2D AMD Instance",
    "c2-": "Compute optimized",
    "c2d-": "C2D AMD Instance",
    "t2a-": "T2A Arm Instance",
    "t2d-": "T2D AMD Instance",
    "m1-": "Memory-optimized Instance",
    "m3-": "M3 Memory-optimized Instance",
    "a3-megagpu-": "A3Plus Instance",
    "a3-ultragpu-": "A3Ultra Instance",
}


@dataclass(frozen=True)
class Rates:
    """The hourly price of each part of a VM."""

    hourly: dict[tuple[str, str, bool], float]  # by part, region, and whether it is spot

    @classmethod
    async def fetch(cls, api: Api) -> Self:
        hourly = {}
        for sku in await api.pages(SKUS, "skus", service="cloudbilling", fields=_FIELDS):
            words = _DESCRIPTION.fullmatch(sku["description"])
            pricing = (sku.get("pricingInfo") or [{}])[0].get("pricingExpression", {})
            if words and pricing.get("tieredRates"):
                money = pricing["tieredRates"][-1]["unitPrice"]
                price = int(money.get("units", 0)) + money.get("nanos", 0) / 1e9
                for region in sku.get("serviceRegions", ()):
                    hourly[words["part"], region, bool(words["spot"] or words["gpu_spot"])] = price
        return cls(hourly)

    def price(self, vm_type: InstanceType, region: str, spot: bool) -> float | None:
        """Add up the hourly price of a VM. It is None if any part's is unknown."""
        total = 0.0
        for names, amount in _parts(vm_type).items():
            known = filter(None, (self.hourly.get((name, region, spot)) for name in names))
            if (rate := next(known, None)) is None:
                return None
            total += rate * amount
        return round(total, 6) or None


def _parts(vm_type: InstanceType) -> dict[tuple[str, ...], float]:
    """The names that each part may be billed under, and how much of it the machine has."""
    series, *rest = vm_type.name.split("-")
    if len(rest) < 2:  # as e2-micro, which is billed for a share of its vCPUs
        return {}
    billed = (name for start, name in _BILLED_AS.items() if vm_type.name.startswith(start))
    name = next(billed, f"{series.upper()} Instance")
    parts: dict[tuple[str, ...], float] = {}
    if series != "a4":  # there, the price of the GPUs covers the machine
        parts = {(f"{name} Core",): vm_type.cpus, (f"{name} Ram",): vm_type.memory}
    if vm_type.accelerator:
        parts[GPUS[TYPE_OF_GPU[vm_type.accelerator]].skus] = vm_type.accelerator_count
    return parts
