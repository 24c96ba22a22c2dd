"""Runs coroutines concurrently until the first of them finishes."""

from collections.abc import Awaitable, Callable

import anyio


async def race(*calls: Callable[[], Awaitable[object]]) -> None:
    """Run the calls until one returns or raises, cancel the others, and raise its error."""

    async def run(call: Callable[[], Awaitable[object]]) -> None:
        await call()
        tasks.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as tasks:
            for call in calls:
                tasks.start_soon(run, call)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
