"""Background tasks that are kept, restarted when they fail, and cancelled together."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from jobsctl.aio.retry import Backoff

log = logging.getLogger(__name__)

T = TypeVar("T")


class Supervisor:
    """Owns background tasks until `close`. Unlike a task group's, they fail independently."""

    def __init__(self) -> None:
        self._tasks: dict[asyncio.Task[Any], None] = {}  # ordered, so that simulations repeat

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run it once. Its error is for whoever awaits the task."""
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def supervise(self, name: object, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Run it until it returns. After an error, log that and run it again."""
        return self.start(_until_it_returns(name, work))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.join()

    async def join(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled():
            task.exception()  # there may be nobody who awaits it


async def every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    """Run it for ever with pauses in between, whatever went wrong the last time."""
    while True:
        try:
            await work()
        except Exception:
            log.exception("%s failed", work.__name__)
        await asyncio.sleep(seconds)


async def is_set_within(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def monotonic() -> float:
    """The event loop's clock, which is virtual in a simulation."""
    return asyncio.get_running_loop().time()


async def _until_it_returns(name: object, work: Callable[[], Awaitable[object]]) -> None:
    backoff = Backoff(initial=1, maximum=10)
    while True:
        try:
            await work()
            return
        except Exception:
            log.exception("%s failed, and will be tried again", name)
        await backoff.sleep()
