"""Runs many requests concurrently, a bounded number at a time."""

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
