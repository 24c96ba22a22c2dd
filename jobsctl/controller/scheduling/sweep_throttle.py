"""Lets the jobs of a sweep in a few at a time, and never more than its `max_parallel`."""

import asyncio
import math
from dataclasses import dataclass, field
from itertools import islice

from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.events import Admitted
from jobsctl.lifecycle.model import Job
from jobsctl.status import Status

# Jobs that wait for their turn cost nothing, unlike those that look for machines.
_LOOKING_AT_ONCE = 32


@dataclass
class _Sweep:
    max_parallel: float
    waiting: dict[int, None] = field(default_factory=dict)
    admitted: set[int] = field(default_factory=set)  # and not yet ended
    looking: set[int] = field(default_factory=set)


class SweepThrottle:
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
        if job.awaits_turn and not job.outcome:
            sweep.waiting[job.id] = None
        else:
            sweep.waiting.pop(job.id, None)
            _include(sweep.admitted, job.id, not job.status.is_final)
            _include(sweep.looking, job.id, job.status is Status.PENDING)
        self._changed[request.id] = None
        self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            changed, self._changed = self._changed, {}
            next_in = [job_id for sweep_id in changed for job_id in self._next_in(sweep_id)]
            await self._registry.report(next_in, Admitted())

    def _next_in(self, sweep_id: int) -> list[int]:
        sweep = self._sweeps[sweep_id]
        if not sweep.waiting and not sweep.admitted:
            del self._sweeps[sweep_id]
        room = min(sweep.max_parallel - len(sweep.admitted), _LOOKING_AT_ONCE - len(sweep.looking))
        return list(islice(sweep.waiting, max(0, int(room))))


def _include(members: set[int], job_id: int, belongs: bool) -> None:
    if belongs:
        members.add(job_id)
    else:
        members.discard(job_id)
