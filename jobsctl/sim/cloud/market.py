"""When each zone has spot machines, and what they cost."""

import bisect
import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from random import Random

from jobsctl.errors import InvalidInputError

HOUR = 3600.0
DAY = 24 * HOUR

Spell = tuple[float, float]  # from when until when a zone has machines


@dataclass(frozen=True)
class Zone:
    name: str
    price: float  # dollars per node and hour
    spells: tuple[Spell, ...]

    @property
    def region(self) -> str:
        return self.name[:-1]


@dataclass(frozen=True)
class Market:
    """Times count from the start of the trace, which repeats when it runs out."""

    name: str
    nodes: int  # of each job
    on_demand_price: float
    zones: tuple[Zone, ...]
    length: float

    def up_until(self, zone: Zone, now: float) -> float | None:
        """When the zone will take its machines back, or None if it has none now."""
        rounds, moment = divmod(now, self.length)
        index = bisect.bisect_right(zone.spells, (moment, math.inf)) - 1
        if index < 0 or (end := zone.spells[index][1]) <= moment:
            return None
        if end == self.length and zone.spells[0][0] == 0:
            end = end + zone.spells[0][1] if index else math.inf
        return rounds * self.length + end

    def spells(self, zone: Zone, since: float, until: float) -> list[Spell]:
        found: list[Spell] = []
        for turn in range(int(since // self.length), int(until // self.length) + 1):
            for begin, _ in zone.spells:
                begin += turn * self.length
                end = self.up_until(zone, begin) or begin
                if end > since and begin < until and not (found and begin < found[-1][1]):
                    found.append((max(begin, since), end))
        return found


def load_market(folder: Path) -> Market:
    try:
        terms = json.loads((folder / "market.json").read_text())
        prices, nodes = terms["spot_prices"], int(terms["nodes"])
        traces = {z: json.loads((folder / f"{z}.json").read_text()) for z in sorted(prices)}
        ticks = {name: float(trace["metadata"]["gap_seconds"]) for name, trace in traces.items()}
        length = min(len(trace["data"]) * ticks[name] for name, trace in traces.items())
        zones = tuple(
            Zone(name, float(prices[name]), _spells_in(trace["data"], nodes, ticks[name], length))
            for name, trace in traces.items()
        )
        return Market(folder.resolve().name, nodes, float(terms["on_demand_price"]), zones, length)
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{folder} is not a market: {problem}") from error


def generate_market(
    seed: int = 0, length: float = 8 * DAY, median_spell: float = HOUR, zones: int = 4
) -> Market:
    """Most spells are short and a few are very long, as in real markets."""
    random = Random(seed)

    def spells(drought: float) -> tuple[Spell, ...]:
        found, now = [], 0.0
        while (begin := now + round(drought * random.lognormvariate(0, 1.3)) + 1) < length:
            now = min(length, begin + round(median_spell * random.lognormvariate(0, 1.5)) + 1)
            found.append((begin, now))
        return tuple(found)

    made = (
        Zone(
            f"region-{1 + index // 2}{'ab'[index % 2]}",
            round(random.uniform(0.9, 1.5), 2),
            spells(drought=median_spell * random.uniform(0.7, 2)),
        )
        for index in range(zones)
    )
    return Market(f"generated-{seed}", 1, 3.0, tuple(made), length)


def _spells_in(counts: list[int], nodes: int, tick: float, length: float) -> tuple[Spell, ...]:
    found, now = [], 0.0
    for is_up, run in itertools.groupby(count >= nodes for count in counts):
        begin, now = now, now + tick * len(list(run))
        if is_up and begin < length:
            found.append((begin, min(now, length)))
    return tuple(found)
