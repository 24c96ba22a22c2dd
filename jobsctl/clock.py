"""The time of day, which a simulation can replace. Durations use the event loop's clock."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

# The event loop's clock stops while a laptop sleeps, so a long wait reads the time again.
_MAX_SLEEP_SECONDS = 60


@dataclass(frozen=True)
class Clock:
    """A source of the time, in seconds since the epoch."""

    now: Callable[[], float] = time.time

    async def sleep_until(self, moment: float) -> None:
        while (left := moment - self.now()) > 0:
            await asyncio.sleep(min(max(left, 0.001), _MAX_SLEEP_SECONDS))
