"""Keeps one asyncio task for each pending effect, and none for any other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.events import Event
from jobsctl.lifecycle.effects import Effect, pending
from jobsctl.lifecycle.model import Job

log = logging.getLogger(__name__)
_RETRY_SECONDS = 5


class Reconciler:
    def __init__(
        self, registry: JobRegistry, perform: Callable[[int, Effect], Awaitable[Event | None]]
    ) -> None:
        self._registry = registry
        self._perform = perform
        self._started: dict[int, dict[Effect, asyncio.Task[None]]] = {}
        self._unfinished: set[asyncio.Task[None]] = set()
        self._closed = False

    def reconcile(self, job: Job) -> None:
        if self._closed:
            return
        before = self._started.pop(job.id, {})
        now = {e: before.pop(e) if e in before else self._start(job.id, e) for e in pending(job)}
        for task in before.values():
            task.cancel()
        if now:
            self._started[job.id] = now

    async def close(self) -> None:
        self._closed = True
        for task in self._unfinished:
            task.cancel()
        await asyncio.gather(*self._unfinished, return_exceptions=True)

    def _start(self, job_id: int, effect: Effect) -> asyncio.Task[None]:
        task = asyncio.create_task(self._run(job_id, effect))
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def _run(self, job_id: int, effect: Effect) -> None:
        while True:
            try:
                if event := await self._perform(job_id, effect):
                    await self._registry.report(job_id, event)
                return
            except Exception:
                log.exception("Job %d: %s failed, and will be tried again", job_id, effect)
                await asyncio.sleep(_RETRY_SECONDS)
