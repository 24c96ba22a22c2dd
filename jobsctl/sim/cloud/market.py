"""A spot market: when each zone has spot machines, and what they cost."""

import bisect
import math
from dataclasses import dataclass
from random import Random

HOUR = 3600.0
DAY = 24 * HOUR

Uptime = tuple[float, float]  # from when until when a zone has machines


@dataclass(frozen=True)
class Zone:
    """One zone of a market."""

    name: str
    price: float  # dollars per node and hour
    uptimes: tuple[Uptime, ...]

    @property
    def region(self) -> str:
        return self.name[:-1]


@dataclass(frozen=True)
class Market:
    """A trace of spot capacity. Times count from its start, and it repeats when it ends."""

    name: str
    nodes: int  # of each job
    on_demand_price: float
    zones: tuple[Zone, ...]
    length: float

    def up_until(self, zone: Zone, now: float) -> float | None:
        """When the zone will take its machines back, or None if it has none now."""
        repeats, moment = divmod(now, self.length)
        index = bisect.bisect_right(zone.uptimes, (moment, math.inf)) - 1
        if index < 0 or (end := zone.uptimes[index][1]) <= moment:
            return None
        if end == self.length and zone.uptimes[0][0] == 0:
            end = end + zone.uptimes[0][1] if index else math.inf
        return repeats * self.length + end


def generate_market(
    seed: int = 0, length: float = 8 * DAY, median_uptime: float = HOUR, zones: int = 4
) -> Market:
    """Generate a market. Most uptimes are short and a few are very long, as in real ones."""
    random = Random(seed)

    def uptimes(downtime: float) -> tuple[Uptime, ...]:
        found, now = [], 0.0
        while (begin := now + round(downtime * random.lognormvariate(0, 1.3)) + 1) < length:
            now = min(length, begin + round(median_uptime * random.lognormvariate(0, 1.5)) + 1)
            found.append((begin, now))
        return tuple(found)

    made = (
        Zone(
            f"region-{1 + index // 2}{'ab'[index % 2]}",
            round(random.uniform(0.9, 1.5), 2),
            uptimes(downtime=median_uptime * random.uniform(0.7, 2)),
        )
        for index in range(zones)
    )
    return Market(f"generated-{seed}", 1, 3.0, tuple(made), length)
