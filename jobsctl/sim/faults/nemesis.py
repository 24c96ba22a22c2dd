"""The larger faults, which strike at random moments for as long as a storm lasts."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from jobsctl.sim.cloud.instances import Instance
from jobsctl.sim.faults.controller_host import Host

_DURATIONS = (1, 5, 20, 70, 70, 300, 1200)


class Nemesis:
    def __init__(self, host: Host) -> None:
        self._host, self._network, self._cloud = host, host.network, host.network.cloud
        self._random = host.luck.random

    async def rage(self, seconds: float) -> None:
        """Return once the last fault has struck, and the controller is awake."""
        faults: list[Callable[[], Awaitable[None]]] = [
            *(self.kill_controller, self.laptop_sleep, self.clock_jump, self.lost_vpn),
            *(self.expired_credentials, self.throttling, self.store_outage, self.cut_link),
            *(self.preemption, self.machine_death, self.reboot, self.partition),
        ]
        faults = self._random.sample(faults, self._random.randint(1, len(faults)))
        moments = (self._random.uniform(0, seconds) for _ in range(self._random.randint(3, 25)))
        strikes = [self._strike(moment, self._random.choice(faults)) for moment in moments]
        self._cloud.loop.call_later(seconds, self._host.luck.turn_good)
        await asyncio.gather(*strikes, asyncio.sleep(seconds))

    async def kill_controller(self) -> None:
        self._host.crash()

    async def laptop_sleep(self) -> None:
        await self._host.sleep(self._duration())

    async def clock_jump(self) -> None:
        self._host.clock_error += self._random.choice((-1, 1)) * self._duration()

    async def lost_vpn(self) -> None:
        seconds = self._duration()
        self._network.offline_until = max(self._network.offline_until, self._now + seconds)
        await self._silence_all(seconds)

    async def expired_credentials(self) -> None:
        self._network.signed_out_until = self._now + self._duration()

    async def throttling(self) -> None:
        self._network.throttled_until = self._now + self._duration()

    async def store_outage(self) -> None:
        """A node's report comes after its last checkpoint, so this holds that up too."""
        self._cloud.bucket.is_up = False
        await self._silence_all(self._duration())
        self._cloud.bucket.is_up = True

    async def cut_link(self) -> None:
        for ends in self._network.connections:
            if self._random.random() < 0.5:
                self._random.choice(ends).reset()

    async def preemption(self) -> None:
        for instance in self._victims():
            self._cloud.preempt(instance, with_notice=True)

    async def machine_death(self) -> None:
        for instance in self._victims():
            if self._random.random() < 0.5:  # without even closing its connections
                instance.cut_off_until = math.inf
            self._cloud.take(instance)

    async def reboot(self) -> None:
        for instance in self._victims():
            self._cloud.reboot(instance)

    async def partition(self) -> None:
        for instance in self._victims():
            seconds = self._duration()
            instance.cut_off_until = max(instance.cut_off_until, self._now + seconds)
            instance.silent_seconds += seconds

    async def _strike(self, moment: float, fault: Callable[[], Awaitable[None]]) -> None:
        await asyncio.sleep(moment)
        self._host.luck.tally[fault.__name__] += 1
        await fault()

    @property
    def _now(self) -> float:
        return self._cloud.loop.time()

    def _duration(self) -> float:
        return self._random.choice(_DURATIONS)

    async def _silence_all(self, seconds: float) -> None:
        began = self._now
        await asyncio.sleep(seconds)
        for instance in self._cloud.instances.values():
            if (instance.stopped_at or math.inf) > began:
                instance.silent_seconds += seconds

    def _victims(self) -> list[Instance]:
        alive = [each for each in self._cloud.instances.values() if each.stopped_at is None]
        return self._random.sample(alive, min(len(alive), self._random.choice((1, 1, 2))))
