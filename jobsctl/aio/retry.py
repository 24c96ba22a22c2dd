"""Short retries of one call, on tenacity."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

from jobsctl.aio.backoff import delay

T = TypeVar("T")


async def retry(
    call: Callable[[], Awaitable[T]],
    when: Callable[[BaseException], bool],
    *,
    tries: int,
    first: float,
    most: float,
) -> T:
    """Repeat the call while it raises an error that `when` accepts. The last error is raised."""

    async def attempt() -> T:  # tenacity awaits only a coroutine function, which a lambda is not
        return await call()

    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and when(error)),
        stop=stop_after_attempt(tries),
        wait=lambda state: delay(state.attempt_number, first, most),
        reraise=True,
    )
    return await retrying(attempt)
