"""One call in place of many that are made at the same time."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from jobsctl.aio.tasks import Supervisor, monotonic

T = TypeVar("T")


class SingleFlight:
    """A cache of results by key. Callers who ask at the same time share one call."""

    def __init__(self, tasks: Supervisor) -> None:
        self._tasks = tasks
        self._known: dict[Hashable, tuple[asyncio.Task[Any], float]] = {}

    async def get(
        self,
        key: Hashable,
        make: Callable[[], Coroutine[Any, Any, T]],
        seconds: float = 600,
        failure_seconds: float = 0,
    ) -> T:
        task, began = self._known.get(key, (None, 0.0))
        if task and task.done():
            lasts = failure_seconds if task.exception() else seconds
            task = task if monotonic() - began < lasts else None
        if task is None:
            task = self._tasks.start(make())
            self._known[key] = (task, monotonic())
        answer: T = await asyncio.shield(task)
        return answer

    def forget(self) -> None:
        self._known.clear()
