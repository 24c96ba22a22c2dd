"""The machines that the installation holds or is launching: for its caps, and for spreading."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from jobsctl.errors import InvalidInputError
from jobsctl.lifecycle.groups import assembling
from jobsctl.lifecycle.model import Job
from jobsctl.machines import Offer
from jobsctl.spec import Config

_PROBE_SECONDS = 10
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Usage:
    """Some machines of one offer that a job holds or is launching."""

    offer: Offer
    count: int
    spread_key: Hashable
    launching: bool
    assembling: int | None  # the job's id, if it is a job group that waits for more machines

    @classmethod
    def of(cls, job: Job, offer: Offer, count: int, *, launching: bool = False) -> Self:
        return cls(offer, count, job.request.spread_key, launching, assembling(job))


class UsageTracker:
    """The running totals of every job's usage."""

    def __init__(self, config: Callable[[], Config], on_release: Callable[[], None]) -> None:
        self._config = config
        self._on_release = on_release
        self._by_holder: dict[Hashable, list[Usage]] = {}
        self._machines = 0
        self._dollars = 0.0
        self._by_spread_key: dict[Hashable, Counter[Hashable]] = {}
        self._launching: Counter[Hashable] = Counter()
        self._assembling: Counter[Hashable] = Counter()
        self._launch_ended = asyncio.Event()
        self._has_blocked = False

    def update(self, holder: Hashable, usages: list[Usage], *, wake: bool = True) -> None:
        """Replace a holder's usage. With `wake`, let jobs that a cap blocked try again."""
        before = self._by_holder.pop(holder, [])
        if usages:
            self._by_holder[holder] = usages
        if usages == before:
            return
        machines, groups = self._machines, len(self._assembling)
        for usage in usages:
            self._count(usage, 1)
        for usage in before:
            self._count(usage, -1)
        has_freed = self._machines < machines or len(self._assembling) < groups
        if wake and self._has_blocked and has_freed:
            self._has_blocked = False
            self._on_release()

    def blocking_cap(self, wanted: Usage) -> str | None:
        """Describe the cap that these machines would exceed, if there is one."""
        dollars = self._dollars + wanted.count * wanted.offer.worst_price
        try:
            config = self._config()
        except InvalidInputError as error:
            return f"the caps cannot be read: {error}"
        cap = exceeded_cap(config, self._machines + wanted.count, dollars)
        # Two job groups that each held a part of the cap would deadlock, and pay meanwhile.
        is_behind_another = self._assembling and wanted.assembling not in self._assembling
        has_cap = config.jobs.max_machines or config.jobs.max_hourly_cost
        if wanted.assembling and is_behind_another and has_cap:
            cap = cap or "under a cap, one job group at a time gathers its machines"
        self._has_blocked |= cap is not None
        return cap

    def shares_of(self, spread_key: Hashable) -> dict[Hashable, float]:
        """By capacity pool, the fraction of a sweep's or a worker set's machines in it."""
        counts = self._by_spread_key.get(spread_key, Counter())
        return {capacity_pool: count / counts.total() for capacity_pool, count in counts.items()}

    async def await_launches(self, offer: Offer, is_answered: Callable[[], bool]) -> None:
        """Wait briefly for the result of a launch in the same capacity pool."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                while offer.capacity_pool in self._launching and not is_answered():
                    self._launch_ended.clear()
                    await self._launch_ended.wait()

    def _count(self, usage: Usage, sign: int) -> None:
        capacity_pool, count = usage.offer.capacity_pool, sign * usage.count
        self._machines += count
        self._dollars += count * (usage.offer.price or 0)
        counts = self._by_spread_key.setdefault(usage.spread_key, Counter())
        _add(counts, capacity_pool, count)
        if not counts:
            del self._by_spread_key[usage.spread_key]
        if usage.assembling:
            _add(self._assembling, usage.assembling, sign)
        if usage.launching:
            _add(self._launching, capacity_pool, sign)
            self._launch_ended.set()


def exceeded_cap(config: Config, machines: int, dollars_per_hour: float) -> str | None:
    caps = config.jobs
    if caps.max_machines and machines > caps.max_machines:
        return f"the cap jobs.max_machines is {caps.max_machines}"
    if caps.max_hourly_cost and dollars_per_hour == math.inf:
        return "the cap jobs.max_hourly_cost cannot be kept at an unknown price"
    if caps.max_hourly_cost and dollars_per_hour > caps.max_hourly_cost + _ROUNDING:
        return f"the cap jobs.max_hourly_cost is ${caps.max_hourly_cost:g}"
    return None


def _add(counter: Counter[Hashable], key: Hashable, amount: int) -> None:
    counter[key] += amount
    if not counter[key]:
        del counter[key]
