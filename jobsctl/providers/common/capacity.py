"""A host's CPUs, memory and GPUs, and how they are divided among its nodes."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Self

import psutil

from jobsctl.providers.common.gpus import Device
from jobsctl.providers.common.host_processes import installed_gpus
from jobsctl.providers.errors import CapacityError
from jobsctl.providers.local.config import LocalConfig
from jobsctl.spec import Accelerator, Candidate, Config

# Jobs that ask for nothing would otherwise all start at once, however many there are.
MAX_NODES = 256
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Share:
    """One node's share of a host."""

    cpus: float
    memory: float
    gpus: dict[int, float]  # the fraction of each GPU, by its index


@dataclass(frozen=True)
class Capacity:
    """The CPUs, GiB of memory and GPUs of one host."""

    cpus: float
    memory: float
    gpus: tuple[Device, ...]

    @classmethod
    def of_this_machine(cls, config: Config) -> Self:
        """Measure this machine. The `local` config section overrides what is found."""
        local = LocalConfig.of(config)
        gpus = _installed_gpus()
        if local.gpus:
            memory = local.gpus.memory.value if local.gpus.memory else None
            gpus = (Device(local.gpus.name or "GPU", memory),) * int(local.gpus.count)
        memory = psutil.virtual_memory().total / 2**30
        return cls(local.cpus or psutil.cpu_count() or 1, local.memory or memory, gpus)

    def __str__(self) -> str:
        counts = Counter(gpu.product for gpu in self.gpus)
        gpus = ", ".join(f"{count} x {product}" for product, count in counts.items())
        return f"{self.cpus:g} CPUs, {self.memory:.1f} GiB of memory and {gpus or 'no GPU'}"

    def allot(self, candidate: Candidate, count: int, taken: Iterable[Share]) -> list[Share]:
        """Return shares for `count` more nodes, or raise CapacityError.

        Only what nodes request is counted, not what they use.
        """
        cpus = candidate.cpus.value if candidate.cpus else 0
        memory = candidate.memory.value if candidate.memory else 0
        if candidate.memory and candidate.memory.per_cpu:
            memory *= cpus or 1
        shares = list(taken)
        _require(count, MAX_NODES - len(shares), "of this machine's node slots")
        _require(count * cpus, self.cpus - sum(share.cpus for share in shares), "CPUs")
        _require(count * memory, self.memory - sum(s.memory for s in shares), "GiB of memory")
        for _ in range(count):
            gpus = self._pick_gpus(candidate.accelerator, shares) if candidate.accelerator else {}
            shares.append(Share(cpus, memory, gpus))
        return shares[-count:]

    def _pick_gpus(self, wanted: Accelerator, shares: list[Share]) -> dict[int, float]:
        fraction, count = min(wanted.count, 1), math.ceil(wanted.count)
        free = [
            index
            for index, gpu in enumerate(self.gpus)
            if gpu.serves(wanted)
            and sum(share.gpus.get(index, 0) for share in shares) + fraction <= 1 + _ROUNDING
        ]
        if len(free) < count:
            raise CapacityError(f"needs {wanted} for each node")
        return dict.fromkeys(free[:count], fraction)


def _require(wanted: float, free: float, what: str) -> None:
    if wanted and wanted > free + _ROUNDING:
        raise CapacityError(f"needs {wanted:g} {what}")


@cache
def _installed_gpus() -> tuple[Device, ...]:
    return tuple(Device(*gpu) for gpu in installed_gpus())
