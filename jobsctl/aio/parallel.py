"""Runs calls concurrently: all of them, a bounded number at a time, or until the first ends."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

_PARALLEL_REQUESTS = 32


async def for_each(request: Callable[[Item], Awaitable[T]], items: Iterable[Item]) -> list[T]:
    """Make the request for each item. A failure stops no other, and is raised at the end."""
    semaphore = asyncio.Semaphore(_PARALLEL_REQUESTS)

    async def run(item: Item) -> T:
        async with semaphore:
            return await request(item)

    tasks = [asyncio.create_task(run(item)) for item in items]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


async def race(*calls: Callable[[], Awaitable[object]]) -> None:
    """Run the calls until one returns or raises, cancel the others, and raise its error."""
    import anyio  # the command line imports this module, and never races

    async def run(call: Callable[[], Awaitable[object]]) -> None:
        await call()
        tasks.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as tasks:
            for call in calls:
                tasks.start_soon(run, call)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
