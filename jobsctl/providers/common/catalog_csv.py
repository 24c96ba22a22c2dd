"""Instance types and their prices, and the CSV format that SkyPilot's catalog has for them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from jobsctl.spec.base.units import format_number

_REQUIRED = ("InstanceType", "vCPUs", "MemoryGiB", "Region")
_COLUMNS = (
    *_REQUIRED,
    *("AvailabilityZone", "Price", "SpotPrice", "AcceleratorName", "AcceleratorCount"),
    *("GpuInfo", "Arch", "MaximumEfaInterfaces"),
)


@dataclass(frozen=True, slots=True)
class Shape:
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
        """Without the size: m6i.large, n2-standard-8, Standard_D8s_v5, cpu-d3_4vcpu-16gb."""
        return re.sub(r"^(Standard_[A-Z]+)[\d-]+|_\d+(gpu|vcpu)-.*|[.-][^.-]*$", r"\1", self.name)

    @property
    def accelerators(self) -> str | None:
        return self.accelerator and f"{self.accelerator}:{format_number(self.accelerator_count)}"


@dataclass(frozen=True, slots=True)
class Row:
    shape: Shape
    region: str
    zone: str | None
    price: float | None  # dollars an hour; None if unknown
    spot_price: float | None


def read_csv(text: str) -> Iterator[Row]:
    """Raises ValueError, which names the line."""
    reader = csv.DictReader(io.StringIO(text), restval="")
    try:
        if missing := [name for name in _REQUIRED if name not in (reader.fieldnames or ())]:
            raise ValueError(f"there is no column {missing[0]}")
        # A line with no type prices an accelerator by itself.
        yield from (_row(cells) for cells in reader if all(cells[name] for name in _REQUIRED))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def write_csv(rows: Iterable[Row]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(_COLUMNS)
    for row in rows:
        shape = row.shape
        cells = (
            *(shape.name, shape.cpus, shape.memory, row.region, row.zone, row.price),
            *(row.spot_price, shape.accelerator, shape.accelerator_count or None),
            shape.accelerator_mib and {"SizeInMiB": shape.accelerator_mib},
            *("arm64" if shape.arm else "x86_64", shape.fabric_ports),
        )
        writer.writerow(format_number(c) if isinstance(c, float) else c for c in cells)
    return text.getvalue()


def _row(cells: Mapping[str, str]) -> Row:
    def number(column: str) -> float | None:
        value = float(cells.get(column) or "nan")
        if value < 0 or math.isinf(value):
            raise ValueError(f"{column} cannot be {value:g}")
        return value if value > 0 else None  # catalogs write 0 for a price that they lack

    gpu_memory = re.search(r"SizeInMiB\W+(\d+)", cells.get("GpuInfo", ""))
    shape = Shape(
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
    return Row(shape, cells["Region"], zone, number("Price"), number("SpotPrice"))
