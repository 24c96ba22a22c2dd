"""Exponential backoff with jitter, for loops that keep state between their tries."""

import asyncio
import random

jitter = random.Random()  # a simulation seeds it


def delay(failures: int, first: float, most: float) -> float:
    """The seconds to wait after that many failures in a row.

    They double from `first` up to `most`, less up to a quarter, so that callers spread out.
    """
    return min(first * 2.0 ** min(failures - 1, 32), most) * jitter.uniform(0.75, 1)


class Backoff:
    """The growing delay of one retry loop."""

    def __init__(self, first: float, most: float) -> None:
        self.failures = 0
        self._first = first
        self._most = most

    def next_delay(self) -> float:
        self.failures += 1
        return delay(self.failures, self._first, self._most)

    async def sleep(self) -> None:
        await asyncio.sleep(self.next_delay())

    def reset(self) -> None:
        self.failures = 0
