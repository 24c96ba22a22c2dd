"""Finds the instance types, and from them the offers, that serve a candidate."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from jobsctl.machines import Offer
from jobsctl.providers.common.catalog_csv import Row, Shape
from jobsctl.providers.common.gpus import Device
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.api import Json
from jobsctl.spec import Accelerator, Amount, Candidate

# What SkyPilot takes for a machine without accelerators, where the job does not say.
_DEFAULT_CPUS = Amount(8, at_least=True)
_DEFAULT_MEMORY = Amount(4, at_least=True, per_cpu=True)


class Catalog:
    """One price table. It remembers its answers, as each placement asks again."""

    def __init__(self, cloud: str, rows: Iterable[Row]) -> None:
        self.cloud = cloud
        self.rows: dict[Shape, list[Row]] = defaultdict(list)
        for row in rows:
            self.rows[row.shape].append(row)
        self.shapes = {shape.name: shape for shape in self.rows}
        self._answers: dict[tuple[object, ...], list[Offer]] = {}

    def offers(self, c: Candidate) -> list[Offer]:
        key = (c.instance_type, c.cpus, c.memory, c.accelerator, c.region, c.zone, c.use_spot)
        if key not in self._answers:
            self._answers[key] = [
                self._offer(row, c.use_spot)
                for shape in _smallest_of_each_family(s for s in self.rows if _fits(s, c))
                for row in self.rows[shape]
                if c.region in (None, row.region) and c.zone in (None, row.zone)
            ]
        return self._answers[key]

    def _offer(self, row: Row, spot: bool) -> Offer:
        price, on_demand = (row.spot_price, row.price) if spot else (row.price, None)
        name, accelerators = row.shape.name, row.shape.accelerators
        return Offer(self.cloud, row.region, row.zone, name, spot, price, accelerators, on_demand)


async def free_where_reserved(
    offers: Sequence[Offer], reservation: Callable[[Offer], Awaitable[Json | None]]
) -> list[Offer]:
    """An offer that a reservation covers costs nothing more, and so ranks first."""
    # A place that cannot be asked keeps its prices. A launch there will say why.
    found = await asyncio.gather(*map(reservation, offers), return_exceptions=True)
    return [
        replace(offer, price=0) if isinstance(answer, dict) else offer
        for offer, answer in zip(offers, found, strict=True)
    ]


def why_nothing(catalogs: Sequence[Catalog], candidate: Candidate) -> PermanentError:
    shapes = {shape for catalog in catalogs for shape in catalog.rows}
    place = candidate.zone or candidate.region
    where = f" in {place}" if place else ""
    if not shapes or any(_fits(shape, candidate) for shape in shapes):
        return PermanentError(f"no instance type that fits is offered{where}")
    if (name := candidate.instance_type) and all(shape.name != name for shape in shapes):
        return PermanentError(f"there is no instance type {name}{where}")
    wanted = candidate.accelerator
    if wanted and not any(_has(shape, wanted) for shape in shapes):
        near = [shape for shape in shapes if _is_device(shape, wanted)]
        known = {s.accelerators for s in near} if near else {s.accelerator for s in shapes}
        others = ", ".join(sorted(filter(None, known))) or "machines without accelerators"
        return PermanentError(f"no instance type{where} has {wanted}, only {others}")
    asked = {"cpus": candidate.cpus, "memory": candidate.memory, "accelerators": wanted}
    words = " and ".join(f"{key}: {value}" for key, value in asked.items() if value)
    return PermanentError(f"no instance type{where} has {words or 'the default size'}")


def _smallest_of_each_family(shapes: Iterable[Shape]) -> list[Shape]:
    """So that `cpus: 4+` never fails over to a machine that costs fifty times as much."""
    smallest: dict[str, Shape] = {}
    for shape in sorted(shapes, key=lambda shape: (shape.cpus, shape.memory, shape.name)):
        smallest.setdefault(shape.family, shape)
    return list(smallest.values())


def _fits(shape: Shape, candidate: Candidate) -> bool:
    cpus, memory, wanted = candidate.cpus, candidate.memory, candidate.accelerator
    if wanted and not _has(shape, wanted):
        return False
    if candidate.instance_type:
        if shape.name != candidate.instance_type:
            return False
    elif shape.arm and not (wanted and wanted.name):  # most programs are built for x86 alone
        return False
    elif not wanted:
        if shape.accelerator:
            return False
        cpus, memory = cpus or (None if memory else _DEFAULT_CPUS), memory or _DEFAULT_MEMORY
    per = shape.cpus if memory and memory.per_cpu else 1
    return _meets(shape.cpus, cpus) and _meets(shape.memory / (per or 1), memory)


def _meets(value: float, wanted: Amount | None) -> bool:
    return not wanted or value == wanted.value or (wanted.at_least and value > wanted.value)


def _has(shape: Shape, wanted: Accelerator) -> bool:
    return shape.accelerator_count == wanted.count and _is_device(shape, wanted)


def _is_device(shape: Shape, wanted: Accelerator) -> bool:
    memory = shape.accelerator_mib / 1024 if shape.accelerator_mib else None
    return bool(shape.accelerator and Device(shape.accelerator, memory).serves(wanted))
