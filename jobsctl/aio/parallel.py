"""Requests to a store, some at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

_PARALLEL_REQUESTS = 32


async def for_each(request: Callable[[Item], Awaitable[T]], items: Iterable[Item]) -> list[T]:
    """One that fails holds up no other, and is raised at the end."""
    room = asyncio.Semaphore(_PARALLEL_REQUESTS)

    async def run(item: Item) -> T:
        async with room:
            return await request(item)

    tasks = [asyncio.create_task(run(item)) for item in items]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
