"""The time of day, behind a seam for simulations. Durations use the event loop's own clock."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

# The event loop's clock stands still while a laptop sleeps, so long waits look at the time again.
_LONGEST_NAP = 60


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time

    async def sleep_until(self, moment: float) -> None:
        while (left := moment - self.now()) > 0:
            await asyncio.sleep(min(max(left, 0.001), _LONGEST_NAP))
