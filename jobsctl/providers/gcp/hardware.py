"""What Compute Engine's API does not say of its GPUs and machine types."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.vm.api import Json
from jobsctl.spec.base.units import format_number


@dataclass(frozen=True)
class Gpu:
    name: str  # SkyPilot's
    gib: int
    skus: tuple[str, ...]  # what the billing catalog calls it
    # For those that are added to an N1 machine: the most vCPUs that go with each count.
    most_cpus: Mapping[int, int] = field(default_factory=dict)


GPUS = {
    "nvidia-tesla-t4": Gpu("T4", 16, ("Nvidia Tesla T4 GPU",), {1: 48, 2: 48, 4: 96}),
    "nvidia-tesla-p4": Gpu("P4", 8, ("Nvidia Tesla P4 GPU",), {1: 24, 2: 48, 4: 96}),
    "nvidia-tesla-p100": Gpu("P100", 16, ("Nvidia Tesla P100 GPU",), {1: 16, 2: 32, 4: 64}),
    "nvidia-tesla-v100": Gpu("V100", 16, ("Nvidia Tesla V100 GPU",), {1: 12, 2: 24, 4: 48, 8: 96}),
    "nvidia-l4": Gpu("L4", 24, ("Nvidia L4 GPU",)),
    "nvidia-tesla-a100": Gpu("A100", 40, ("Nvidia Tesla A100 GPU",)),
    "nvidia-a100-80gb": Gpu("A100-80GB", 80, ("Nvidia Tesla A100 80GB GPU",)),
    "nvidia-h100-80gb": Gpu("H100", 80, ("Nvidia H100 80GB GPU",)),
    "nvidia-h100-mega-80gb": Gpu(
        "H100-MEGA", 80, ("Nvidia H100 80GB Mega GPU", "Nvidia H100 80GB Plus GPU")
    ),
    "nvidia-h200-141gb": Gpu("H200", 141, ("H200 141GB GPU",)),
    "nvidia-b200": Gpu("B200", 180, ("A4 Nvidia B200 (1 gpu slice)",)),
    "nvidia-rtx-pro-6000": Gpu("RTXPRO6000", 96, ("RTX 6000 96GB",)),
}
TYPE_OF_GPU = {gpu.name: kind for kind, gpu in GPUS.items()}


def shape_of(machine_type: Json) -> Shape | None:
    """None for a type with a TPU, or with a GPU that is not in the table."""
    shape = Shape(
        machine_type["name"],
        float(machine_type["guestCpus"]),
        machine_type["memoryMb"] / 1024,
        arm=machine_type.get("architecture") == "ARM64",
    )
    if not machine_type.get("accelerators"):
        return shape
    built_in = machine_type["accelerators"][0]
    gpu = GPUS.get(built_in["guestAcceleratorType"])
    return _with(shape, gpu, built_in["guestAcceleratorCount"]) if gpu else None


def with_added_gpus(shape: Shape, on_sale: Mapping[str, int]) -> Iterator[Shape]:
    """`on_sale` has the most cards of each type that a machine of the zone can have."""
    for kind, gpu in GPUS.items():
        for count, most_cpus in gpu.most_cpus.items():
            if takes_gpus(shape.name) and count <= on_sale.get(kind, 0) and shape.cpus <= most_cpus:
                yield replace(_with(shape, gpu, count), name=joined(shape.name, gpu.name, count))


def takes_gpus(name: str) -> bool:
    return bool(re.fullmatch(r"n1-[a-z]+-\d+", name))


def joined(machine_type: str, gpu: str, count: float) -> str:
    """Our name for a machine type with GPUs added, as in n1-standard-8+2xT4."""
    return f"{machine_type}+{format_number(count)}x{gpu.upper()}"


def split(name: str) -> tuple[str, dict[str, int]]:
    """The machine type, and how many GPUs of which type are added to it."""
    parts = re.fullmatch(r"(.+)\+(\d+)x(.+)", name)
    return (parts[1], {TYPE_OF_GPU.get(parts[3], parts[3]): int(parts[2])}) if parts else (name, {})


def _with(shape: Shape, gpu: Gpu, count: int) -> Shape:
    return replace(
        shape, accelerator=gpu.name, accelerator_count=float(count), accelerator_mib=gpu.gib * 1024
    )
