"""Starts the jobs of a sweep a few at a time, and never more than its `max_parallel`."""

import asyncio
import math
from dataclasses import dataclass, field
from itertools import islice

from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.events import Unthrottled
from jobsctl.lifecycle.model import Job
from jobsctl.status import Status

# A throttled job costs nothing, unlike a pending one that is being scheduled.
_MAX_PENDING = 32


@dataclass
class _Sweep:
    """The ids of one sweep's unfinished jobs, by their state."""

    max_parallel: float
    throttled: dict[int, None] = field(default_factory=dict)
    started: set[int] = field(default_factory=set)  # and not yet ended
    pending: set[int] = field(default_factory=set)


class SweepThrottle:
    """The background task that reports `Unthrottled` to the jobs of sweeps."""

    def __init__(self, registry: JobRegistry) -> None:
        self._registry = registry
        self._sweeps: dict[int, _Sweep] = {}
        self._changed: dict[int, None] = {}
        self._wake = asyncio.Event()

    def observe(self, job: Job) -> None:
        request = job.request
        if request.size == 1:
            return
        if request.id not in self._sweeps:
            self._sweeps[request.id] = _Sweep(request.max_parallel or math.inf)
        sweep = self._sweeps[request.id]
        if job.is_throttled and not job.outcome:
            sweep.throttled[job.id] = None
        else:
            sweep.throttled.pop(job.id, None)
            sweep.started.add(job.id)
            sweep.pending.add(job.id)
            if job.status is not Status.PENDING:
                sweep.pending.remove(job.id)
            if job.status.is_final:
                sweep.started.remove(job.id)
        self._changed[request.id] = None
        self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            changed, self._changed = self._changed, {}
            to_start = [job_id for sweep_id in changed for job_id in self._to_start(sweep_id)]
            await self._registry.report(to_start, Unthrottled())

    def _to_start(self, sweep_id: int) -> list[int]:
        sweep = self._sweeps[sweep_id]
        if not sweep.throttled and not sweep.started:
            del self._sweeps[sweep_id]
        capacity = min(sweep.max_parallel - len(sweep.started), _MAX_PENDING - len(sweep.pending))
        return list(islice(sweep.throttled, max(0, int(capacity))))
