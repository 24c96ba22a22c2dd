"""Exponential backoff with jitter: for loops that keep state, and for retries of one call."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

jitter = random.Random()  # a simulation seeds it
T = TypeVar("T")


def delay(failures: int, initial: float, maximum: float) -> float:
    """The seconds to wait after that many failures in a row.

    They double from `initial` up to `maximum`, less up to a quarter, so that callers spread out.
    """
    return min(initial * 2.0 ** min(failures - 1, 32), maximum) * jitter.uniform(0.75, 1)


class Backoff:
    """The growing delay of one retry loop."""

    def __init__(self, initial: float, maximum: float) -> None:
        self.failures = 0
        self._initial = initial
        self._maximum = maximum

    def next_delay(self) -> float:
        self.failures += 1
        return delay(self.failures, self._initial, self._maximum)

    async def sleep(self) -> None:
        await asyncio.sleep(self.next_delay())

    def reset(self) -> None:
        self.failures = 0


async def retry(
    call: Callable[[], Awaitable[T]],
    when: Callable[[BaseException], bool],
    *,
    tries: int,
    initial: float,
    maximum: float,
) -> T:
    """Repeat the call while it raises an error that `when` accepts. The last error is raised."""
    from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt  # not at start-up

    async def attempt() -> T:  # tenacity awaits only a coroutine function, which a lambda is not
        return await call()

    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and when(error)),
        stop=stop_after_attempt(tries),
        wait=lambda state: delay(state.attempt_number, initial, maximum),
        reraise=True,
    )
    return await retrying(attempt)
