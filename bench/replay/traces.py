"""Loads a spot market from recorded traces."""

import itertools
import json
from pathlib import Path

from jobsctl.errors import InvalidInputError
from jobsctl.sim.cloud.market import Market, Uptime, Zone


def load_market(folder: Path) -> Market:
    """Load a market from a folder with `market.json` and a trace for each zone."""
    try:
        market = json.loads((folder / "market.json").read_text())
        prices, nodes = market["spot_prices"], int(market["nodes"])
        traces = {z: json.loads((folder / f"{z}.json").read_text()) for z in sorted(prices)}
        ticks = {name: float(trace["metadata"]["gap_seconds"]) for name, trace in traces.items()}
        length = min(len(trace["data"]) * ticks[name] for name, trace in traces.items())
        zones = tuple(
            Zone(name, float(prices[name]), _uptimes_in(trace["data"], nodes, ticks[name], length))
            for name, trace in traces.items()
        )
        return Market(folder.resolve().name, nodes, float(market["on_demand_price"]), zones, length)
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{folder} is not a market: {problem}") from error


def _uptimes_in(counts: list[int], nodes: int, tick: float, length: float) -> tuple[Uptime, ...]:
    found, now = [], 0.0
    for is_up, run in itertools.groupby(count >= nodes for count in counts):
        begin, now = now, now + tick * len(list(run))
        if is_up and begin < length:
            found.append((begin, min(now, length)))
    return tuple(found)
