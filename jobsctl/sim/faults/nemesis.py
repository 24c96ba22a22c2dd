"""Injects large faults, such as crashes and partitions, at random moments."""

import asyncio
import math

from jobsctl.sim.cloud.instances import Instance
from jobsctl.sim.faults.controller_host import Host

_DURATIONS = (1, 5, 20, 70, 70, 300, 1200)
_FAULTS = """
    kill_controller laptop_sleep clock_jump lost_vpn expired_credentials throttling
    store_outage connection_reset preemption machine_death reboot partition
""".split()  # noqa: SIM905


class Nemesis:
    """The source of large faults, as in Jepsen. Each public method but `run` is one."""

    def __init__(self, host: Host) -> None:
        self._host, self._network, self._cloud = host, host.network, host.network.cloud
        self._random = host.injector.random

    async def run(self, seconds: float) -> None:
        """Inject faults for this long. Return once all have ended and the controller is awake."""
        faults = self._random.sample(_FAULTS, self._random.randint(1, len(_FAULTS)))
        moments = (self._random.uniform(0, seconds) for _ in range(self._random.randint(3, 25)))
        injections = [self._inject_at(moment, self._random.choice(faults)) for moment in moments]
        self._cloud.loop.call_later(seconds, self._host.injector.stop)
        await asyncio.gather(*injections, asyncio.sleep(seconds))

    async def kill_controller(self) -> None:
        self._host.crash()

    async def laptop_sleep(self) -> None:
        await self._host.sleep(self._duration())

    async def clock_jump(self) -> None:
        self._host.clock_error += self._random.choice((-1, 1)) * self._duration()

    async def lost_vpn(self) -> None:
        seconds = self._duration()
        self._network.offline_until = max(self._network.offline_until, self._now + seconds)
        await self._count_as_unreachable(seconds)

    async def expired_credentials(self) -> None:
        self._network.credentials_expired_until = self._now + self._duration()

    async def throttling(self) -> None:
        self._network.throttled_until = self._now + self._duration()

    async def store_outage(self) -> None:
        """Take the store down. That also delays reports, which follow the last checkpoint."""
        self._cloud.bucket.is_up = False
        await self._count_as_unreachable(self._duration())
        self._cloud.bucket.is_up = True

    async def connection_reset(self) -> None:
        for ends in self._network.connections:
            if self._random.random() < 0.5:
                self._random.choice(ends).reset()

    async def preemption(self) -> None:
        for instance in self._victims():
            self._cloud.preempt(instance, with_notice=True)

    async def machine_death(self) -> None:
        for instance in self._victims():
            if self._random.random() < 0.5:  # without even closing its connections
                instance.partitioned_until = math.inf
            self._cloud.reclaim(instance)

    async def reboot(self) -> None:
        for instance in self._victims():
            self._cloud.reboot(instance)

    async def partition(self) -> None:
        for instance in self._victims():
            seconds = self._duration()
            instance.partitioned_until = max(instance.partitioned_until, self._now + seconds)
            instance.silent_seconds += seconds

    async def _inject_at(self, moment: float, fault: str) -> None:
        await asyncio.sleep(moment)
        self._host.injector.tally[fault] += 1
        await getattr(self, fault)()

    @property
    def _now(self) -> float:
        return self._cloud.loop.time()

    def _duration(self) -> float:
        return self._random.choice(_DURATIONS)

    async def _count_as_unreachable(self, seconds: float) -> None:
        began = self._now
        await asyncio.sleep(seconds)
        for instance in self._cloud.instances.values():
            if (instance.stopped_at or math.inf) > began:
                instance.silent_seconds += seconds

    def _victims(self) -> list[Instance]:
        alive = [each for each in self._cloud.instances.values() if each.stopped_at is None]
        return self._random.sample(alive, min(len(alive), self._random.choice((1, 1, 2))))
