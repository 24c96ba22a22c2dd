"""Starts and cancels effects as jobs change."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from jobsctl.aio.tasks import Supervisor
from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.events import Event
from jobsctl.lifecycle.effects import Effect, pending
from jobsctl.lifecycle.model import Job


class JobEffect(NamedTuple):
    """The name of an effect in the log. It is formatted only if the effect fails."""

    job: int
    effect: Effect


class Reconciler:
    """The owner of one asyncio task for each pending effect. An effect that raises is retried."""

    def __init__(
        self, registry: JobRegistry, execute: Callable[[int, Effect], Awaitable[Event | None]]
    ) -> None:
        self._registry = registry
        self._execute = execute
        self._started: dict[int, dict[Effect, asyncio.Task[None]]] = {}  # by job
        self._tasks = Supervisor()
        self._closed = False

    def reconcile(self, job: Job) -> None:
        """Start the job's new effects, and cancel those that are no longer pending."""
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
        await self._tasks.close()

    def _start(self, job_id: int, effect: Effect) -> asyncio.Task[None]:
        async def run() -> None:
            if event := await self._execute(job_id, effect):
                await self._registry.report(job_id, event)

        return self._tasks.supervise(JobEffect(job_id, effect), run)
