"""Instance types and their prices, and the CSV format that SkyPilot's catalog has for them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from jobsctl.spec.base.units import format_number

_REQUIRED = ("InstanceType", "vCPUs", "MemoryGiB", "Region")
_OPTIONAL = """AvailabilityZone Price SpotPrice AcceleratorName AcceleratorCount GpuInfo Arch
    MaximumEfaInterfaces"""


@dataclass(frozen=True, slots=True)
class InstanceType:
    """The hardware of one type of VM."""

    name: str
    cpus: float
    memory: float  # GiB
    accelerator: str | None = None
    accelerator_count: float = 0
    accelerator_mib: int | None = None  # of each
    arm: bool = False
    fabric_ports: int = 0  # interfaces to the fast network between machines

    @property
    def family(self) -> str:
        """The name without its size, such as `m6i` for m6i.large.

        Other clouds' names look like n2-standard-8, Standard_D8s_v5 and cpu-d3_4vcpu-16gb.
        """
        return re.sub(r"^(Standard_[A-Z]+)[\d-]+|_\d+(gpu|vcpu)-.*|[.-][^.-]*$", r"\1", self.name)

    @property
    def accelerators(self) -> str | None:
        return self.accelerator and f"{self.accelerator}:{format_number(self.accelerator_count)}"


@dataclass(frozen=True, slots=True)
class PriceRow:
    """The prices of one instance type in one zone."""

    vm_type: InstanceType
    region: str
    zone: str | None
    price: float | None  # dollars an hour; None if unknown
    spot_price: float | None


def read_csv(text: str) -> Iterator[PriceRow]:
    """Parse a catalog. The ValueError for a bad one names the line."""
    reader = csv.DictReader(io.StringIO(text), restval="")
    try:
        if missing := [name for name in _REQUIRED if name not in (reader.fieldnames or ())]:
            raise ValueError(f"there is no column {missing[0]}")
        # A line with no type prices an accelerator by itself.
        yield from (_row(cells) for cells in reader if all(cells[name] for name in _REQUIRED))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def write_csv(rows: Iterable[PriceRow]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, [*_REQUIRED, *_OPTIONAL.split()], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        vm_type = row.vm_type
        cells = {
            "InstanceType": vm_type.name,
            "vCPUs": format_number(vm_type.cpus),
            "MemoryGiB": format_number(vm_type.memory),
            "Region": row.region,
            "AvailabilityZone": row.zone,
            "Price": row.price and format_number(row.price),
            "SpotPrice": row.spot_price and format_number(row.spot_price),
            "AcceleratorName": vm_type.accelerator,
            "AcceleratorCount": vm_type.accelerator and format_number(vm_type.accelerator_count),
            "GpuInfo": vm_type.accelerator_mib and {"SizeInMiB": vm_type.accelerator_mib},
            "Arch": "arm64" if vm_type.arm else "x86_64",
            "MaximumEfaInterfaces": vm_type.fabric_ports,
        }
        writer.writerow(cells)
    return text.getvalue()


def _row(cells: Mapping[str, str]) -> PriceRow:
    def number(column: str) -> float | None:
        value = float(cells.get(column) or "nan")
        if value < 0 or math.isinf(value):
            raise ValueError(f"{column} cannot be {value:g}")
        return value if value > 0 else None  # catalogs write 0 for a price that they lack

    gpu_memory = re.search(r"SizeInMiB\W+(\d+)", cells.get("GpuInfo", ""))
    vm_type = InstanceType(
        cells["InstanceType"],
        number("vCPUs") or 0,
        number("MemoryGiB") or 0,
        cells.get("AcceleratorName") or None,
        number("AcceleratorCount") or 0,
        int(gpu_memory[1]) if gpu_memory else None,
        cells.get("Arch") == "arm64",
        int(number("MaximumEfaInterfaces") or 0),
    )
    zone = cells.get("AvailabilityZone") or None
    return PriceRow(vm_type, cells["Region"], zone, number("Price"), number("SpotPrice"))
