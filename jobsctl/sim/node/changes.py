"""The simulated agent's counterpart of the real one's `threading.Condition`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class Changes:
    """Wakes the tasks that wait for a node's state to change. One thread needs no lock."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify_all(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait_for(self, predicate: Callable[[], T], timeout: float | None = None) -> T:
        """Return the predicate's value once it is true, or after the timeout."""
        if not (result := predicate()):
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not result:
                        await self._event.wait()
                        result = predicate()
        return result
