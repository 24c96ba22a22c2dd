"""The baselines that a replay is compared with: small models that use none of the controller."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from bench.replay.runner import ReplayConfig, Result
from jobsctl.sim.cloud.market import HOUR, Market, Uptime, Zone

# SkyPilot 0.14's managed jobs, as its source has them.
_POLL = 25  # from a machine's death until recovery begins
_PER_SEARCH = 10
_PER_REFUSAL = 10
_RUNTIME_SETUP = 60
_BACKOFF = (60, 96, 154, 246, 300)


def on_demand(market: Market, config: ReplayConfig) -> list[Result]:
    """Model jobs that run on demand."""
    took = [(work, config.cold_start + work) for _, work in config.jobs(market)]
    return [Result(work, s, market.on_demand_price * s / HOUR) for work, s in took]


def skypilot(market: Market, config: ReplayConfig, job_saves: bool) -> list[Result]:
    """Model SkyPilot on spot alone. It reads no notice, but the job may watch for one itself."""
    return [_Job(market, config, *job, job_saves).on_spot() for job in config.jobs(market)]


def uniform_progress(market: Market, config: ReplayConfig, deadline: float) -> list[Result]:
    """The policy of Wu et al., "Can't Be Late" (NSDI 2024), on SkyPilot, with a job that saves."""
    return [_Job(market, config, *job, True).uniformly(deadline) for job in config.jobs(market)]


def optimum(market: Market, config: ReplayConfig) -> list[Result]:
    """Find the soonest end on spot alone, given the future. Its cost is not computed."""
    return [Result(w, _least_delay(market, config, s, w) + w, 0) for s, w in config.jobs(market)]


def _least_delay(market: Market, config: ReplayConfig, start: float, work: float) -> float:
    handover, extra = config.save + config.restore, max(0, config.cloud.notice - config.save)
    for horizon in (work * 2**doublings for doublings in range(1, 8)):
        uptimes = (
            s
            for zone in market.zones
            for s in uptimes_between(market, zone, start, start + horizon)
        )
        runs: list[tuple[float, float]] = []  # when each must stop, and the least delay by then
        best = math.inf
        for stop, ready in sorted(
            (end + extra, begin + config.cold_start) for begin, end in uptimes
        ):
            if ready < stop:
                earlier = (d + max(handover, ready - s) for s, d in runs if s + handover < stop)
                delay = min(ready - start, min(earlier, default=math.inf))
                if start + delay + work <= stop + config.save:
                    best = min(best, delay)
                else:
                    runs.append((stop, delay))
        if best + work <= horizon:
            return best
    return math.inf


def uptimes_between(market: Market, zone: Zone, since: float, until: float) -> list[Uptime]:
    """The zone's uptimes that overlap a period."""
    found: list[Uptime] = []
    for repeat in range(int(since // market.length), int(until // market.length) + 1):
        for begin, _ in zone.uptimes:
            begin += repeat * market.length
            end = market.up_until(zone, begin) or begin
            if end > since and begin < until and not (found and begin < found[-1][1]):
                found.append((max(begin, since), end))
    return found


@dataclass
class _Job:
    """One modelled job on SkyPilot."""

    market: Market
    config: ReplayConfig
    start: float
    work: float
    saves: bool

    def __post_init__(self) -> None:
        self.now, self.done, self.dollars = self.start, 0.0, 0.0
        self.cold_start = self.config.cold_start + _RUNTIME_SETUP
        self.random = Random(self.start)
        self.zones = sorted(self.market.zones, key=lambda z: (z.price, self.random.random()))

    def on_spot(self) -> Result:
        delays = self._backoff()
        while self.done < self.work:
            if self._run_on_spot():
                delays = self._backoff()
            else:
                self.now += next(delays)
        return self._result()

    def uniformly(self, deadline: float) -> Result:
        """Run on demand whenever behind an even pace, and for good once there is no slack."""
        risk = self.cold_start + self.config.cloud.notice + _POLL + _PER_SEARCH + _BACKOFF[0]
        while self.done < self.work:
            elapsed = self.now - self.start
            slack = deadline * self.work - elapsed - self.cold_start - (self.work - self.done)
            behind = elapsed / deadline - self.done
            if slack < risk:
                self._run(self.market.on_demand_price, math.inf, saves=True)
            elif self._run_on_spot():
                continue
            elif behind > 0:
                # Until it is far enough ahead to pay for two more starts.
                seconds = (behind * deadline + 3 * self.cold_start) / (deadline - 1)
                stop = self.now + self.cold_start + seconds
                self._run(self.market.on_demand_price, stop, saves=True)
            else:
                self.now += _BACKOFF[0]
        return self._result()

    def _run_on_spot(self) -> bool:
        """Try each zone once, and work in the first that has machines until they are preempted."""
        self.now += _PER_SEARCH
        for zone in self.zones:
            if until := self.market.up_until(zone, self.now):
                self._run_until_preempted(zone, until)
                return True
            self.now += _PER_REFUSAL
        return False

    def _run_until_preempted(self, zone: Zone, until: float) -> None:
        cloud, save = self.config.cloud, self.config.save
        saves = self.saves and save <= cloud.notice and self.random.random() >= cloud.lost_notices
        self._run(zone.price, until + cloud.notice - (save if saves else 0), saves)
        self.now += _POLL if self.done < self.work else 0

    def _run(self, price: float, stop: float, saves: bool) -> None:
        gained = max(0, stop - self.now - self.cold_start)
        if gained >= self.work - self.done:
            end, self.done = self.now + self.cold_start + self.work - self.done, self.work
        else:
            end = stop + (self.config.save if saves else 0)
            self.done += gained if saves else gained - gained % self.config.period
        self.dollars += price * (end - self.now) / HOUR
        self.now = end

    def _backoff(self) -> Iterator[float]:
        delays = itertools.chain(_BACKOFF, itertools.repeat(_BACKOFF[-1]))
        return (delay * self.random.uniform(0.6, 1.4) for delay in delays)

    def _result(self) -> Result:
        return Result(self.work, self.now - self.start, self.dollars)
