"""Rate limiting and batching, to stay within an API's request limits."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from jobsctl.aio.retry import Backoff
from jobsctl.aio.tasks import Supervisor, monotonic
from jobsctl.providers.errors import ThrottledError

T = TypeVar("T")

_THROTTLED_RETRIES = 4


class RateLimit:
    """A token bucket, first come first served."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._interval = 1 / per_second
        self._depth = (burst - 1) * self._interval
        self._full_at = 0.0
        self._lock = asyncio.Lock()

    async def wait(self) -> None:
        async with self._lock:
            while (early := self._full_at - self._depth - monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))
            self._full_at = max(self._full_at, monotonic()) + self._interval

    async def call(self, send: Callable[[], Awaitable[T]]) -> T:
        """Send within the limit. If throttled, delay every caller and retry."""
        backoff = Backoff(initial=0.5, maximum=4)
        for _ in range(_THROTTLED_RETRIES):
            await self.wait()
            try:
                return await send()
            except ThrottledError as error:
                resume_at = monotonic() + max(backoff.next_delay(), error.retry_after)
                self._full_at = max(self._full_at, resume_at + self._depth)
        await self.wait()
        return await send()


@dataclass
class Batcher(Generic[T]):
    """Merges concurrent requests about single ids into one call.

    Each result comes from a call that was sent after its request was submitted.
    """

    WINDOW_SECONDS = 0.05

    _call: Callable[[Sequence[str]], Awaitable[Mapping[str, T]]]
    _limit: RateLimit
    _tasks: Supervisor
    _ids: dict[str, None] = field(default_factory=dict)
    _next: asyncio.Task[Mapping[str, T]] | None = None

    async def submit(self, id: str) -> T | None:
        self._ids[id] = None
        self._next = self._next or self._tasks.start(self._send())
        return (await asyncio.shield(self._next)).get(id)

    async def _send(self) -> Mapping[str, T]:
        await self._limit.wait()
        await asyncio.sleep(self.WINDOW_SECONDS)
        ids, self._ids, self._next = list(self._ids), {}, None
        return await self._call(ids)
