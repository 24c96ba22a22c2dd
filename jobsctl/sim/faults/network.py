"""A network, and a cloud's API behind it, that fail in every way that real ones do."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any, TypeVar

from jobsctl.providers.errors import (
    CapacityError,
    CredentialsError,
    OutcomeUnknownError,
    ProviderError,
    ThrottledError,
)
from jobsctl.sim.cloud.instances import Cloud, Instance
from jobsctl.sim.cloud.pipe import Carrier, PipeEnd, pipe
from jobsctl.sim.cloud.provider import Network
from jobsctl.sim.faults.injector import Fault, FaultInjector

T = TypeVar("T")

_CALL_SECONDS = 30  # after which an SDK gives up
_LATEST = 150


class FaultyNetwork(Network):
    def __init__(self, cloud: Cloud, luck: FaultInjector, crash_point: Callable[[], bool]) -> None:
        super().__init__(cloud)
        self.signed_out_until = self.throttled_until = self.offline_until = 0.0
        self.connections: list[tuple[PipeEnd, PipeEnd]] = []  # the controller's end, the agent's
        self._luck = luck
        self._random: Random = luck.random
        self._crash_point = crash_point
        self._lists: dict[str, Any] = {}

    async def call(self, name: str, request: Callable[[], T]) -> T:
        """Once it is sent, a request goes its way whatever becomes of the caller."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if not self._crash_point():
            self.cloud.loop.create_task(self._carry_call(name, request, reply))
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return await reply
        except TimeoutError:
            raise OutcomeUnknownError("the cloud did not answer") from None

    async def dial(self, instance: Instance) -> PipeEnd:
        await asyncio.sleep(self._held_up(instance) - self.cloud.loop.time())
        near, far = pipe(self._carrier(instance), self._carrier(instance))
        self.cloud.accept(instance, far)
        self.connections.append((near, far))
        return near

    async def _carry_call(
        self, name: str, request: Callable[[], T], reply: asyncio.Future[T]
    ) -> None:
        luck = self._luck
        if self.cloud.loop.time() < self.offline_until or luck.has(Fault.LOST_REQUEST):
            return
        if luck.has(Fault.REPEATED_REQUEST):
            self.cloud.loop.call_later(self._random.uniform(0, _LATEST), _quietly, request)
        await asyncio.sleep(self._latency())
        answer: T | ProviderError
        try:
            answer = self._answer(name, request)
        except ProviderError as error:
            answer = error
        self._crash_point()
        await asyncio.sleep(self._latency())
        if not (reply.done() or luck.has(Fault.LOST_REPLY)):
            if isinstance(answer, ProviderError):
                reply.set_exception(answer)
            else:
                reply.set_result(answer)

    def _answer(self, name: str, request: Callable[[], T]) -> T:
        if self.cloud.loop.time() < self.signed_out_until:
            raise CredentialsError("the credentials have expired")
        if self.cloud.loop.time() < self.throttled_until and self._random.random() < 0.7:
            raise ThrottledError("too many requests")
        answer = request()
        if name.startswith("list"):
            stale: T = self._lists.get(name, answer)
            answer = self._lists[name] = stale if self._luck.has(Fault.STALE_LIST) else answer
        elif self._luck.has(Fault.FAILS_YET_SUCCEEDS):
            is_refusal = name == "launch" and self._random.random() < 0.5
            raise (CapacityError if is_refusal else OutcomeUnknownError)("an internal error")
        return answer

    def _latency(self) -> float:
        return self._random.uniform(0, _LATEST if self._luck.has(Fault.LATENESS) else 0.3)

    def _held_up(self, instance: Instance) -> float:
        """Until when nothing gets through. TCP loses nothing meanwhile."""
        soonest = self.cloud.loop.time() + self._random.uniform(0, 0.1)
        return max(soonest, self.offline_until, instance.cut_off_until)

    def _carrier(self, instance: Instance) -> Carrier:
        arrival = -math.inf

        def carry(deliver: Callable[[], None]) -> None:
            nonlocal arrival
            arrival = max(arrival, self._held_up(instance))
            self.cloud.loop.call_at(arrival, deliver)

        return carry


def _quietly(request: Callable[[], object]) -> None:
    with suppress(ProviderError):
        request()
