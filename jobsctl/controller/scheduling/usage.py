"""What the installation holds or has asked for, in all: for its caps, and to spread its sweeps."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

from jobsctl.errors import InvalidInputError
from jobsctl.machines import Offer
from jobsctl.spec import Config

_PROBE_SECONDS = 10
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Usage:
    offer: Offer
    count: int
    group: Hashable  # its sweep or pool
    launching: bool
    assembling: int | None  # the job group that waits with it for more


class UsageTracker:
    def __init__(self, config: Callable[[], Config], on_release: Callable[[], None]) -> None:
        self._config = config
        self._on_release = on_release
        self._by_holder: dict[Hashable, list[Usage]] = {}
        self._machines = 0
        self._dollars = 0.0
        self._by_group: dict[Hashable, Counter[Hashable]] = {}
        self._launching: Counter[Hashable] = Counter()
        self._assembling: Counter[Hashable] = Counter()
        self._launch_ended = asyncio.Event()
        self._held_back = False

    def update(self, holder: Hashable, holdings: list[Usage], *, wake: bool = True) -> None:
        before = self._by_holder.pop(holder, [])
        if holdings:
            self._by_holder[holder] = holdings
        if holdings == before:
            return
        machines, groups = self._machines, len(self._assembling)
        for holding in holdings:
            self._count(holding, 1)
        for holding in before:
            self._count(holding, -1)
        has_freed = self._machines < machines or len(self._assembling) < groups
        if wake and self._held_back and has_freed:
            self._held_back = False
            self._on_release()

    def cap_in_the_way(self, wanted: Usage) -> str | None:
        """The cap that more machines would break."""
        dollars = self._dollars + wanted.count * wanted.offer.worst_price
        try:
            config = self._config()
        except InvalidInputError as error:
            return f"the caps cannot be read: {error}"
        cap = broken_cap(config, self._machines + wanted.count, dollars)
        # Two groups that each held a part of the cap would wait for one another, and pay, for ever.
        is_second = (
            wanted.assembling and self._assembling and not self._assembling[wanted.assembling]
        )
        if is_second and (config.jobs.max_machines or config.jobs.max_hourly_cost):
            cap = cap or "under a cap, one job group at a time gathers its machines"
        self._held_back |= cap is not None
        return cap

    def shares_of(self, group: Hashable) -> dict[Hashable, float]:
        """By pool, the fraction of the group's machines that are in it."""
        counts = self._by_group.get(group, Counter())
        return {pool: count / counts.total() for pool, count in counts.items()}

    def is_launching(self, offer: Offer) -> bool:
        return offer.capacity_pool in self._launching

    async def await_launches(self, offer: Offer, is_answered: Callable[[], bool]) -> None:
        """Wait a little for the answer to a launch in the same pool."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                while self.is_launching(offer) and not is_answered():
                    self._launch_ended.clear()
                    await self._launch_ended.wait()

    def _count(self, holding: Usage, sign: int) -> None:
        pool, count = holding.offer.capacity_pool, sign * holding.count
        self._machines += count
        self._dollars += count * (holding.offer.price or 0)
        group = self._by_group.setdefault(holding.group, Counter())
        _add(group, pool, count)
        if not group:
            del self._by_group[holding.group]
        if holding.assembling:
            _add(self._assembling, holding.assembling, sign)
        if holding.launching:
            _add(self._launching, pool, sign)
            self._launch_ended.set()


def broken_cap(config: Config, machines: int, dollars_per_hour: float) -> str | None:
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
