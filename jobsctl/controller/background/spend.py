"""Records what jobs cost, by the hour."""

import asyncio
from collections.abc import Iterable

from jobsctl.aio.tasks import Supervisor
from jobsctl.controller.components import Components
from jobsctl.lifecycle.accounting import cost_at
from jobsctl.lifecycle.model import Job, Step
from jobsctl.state import spend

_INTERVAL_SECONDS = 300
_FRESH_SECONDS = 30


class SpendRecorder:
    """The background task that stores each job's cost periodically, and when it is finalized."""

    def __init__(self, components: Components) -> None:
        self._registry = components.registry
        self._clock = components.clock
        self._database = components.database
        self._finalized: dict[int, spend.Reading] = {}  # whose last reading is not stored yet
        self._has_finalized = asyncio.Event()
        self._lock = asyncio.Lock()
        self._all_read_at = 0.0

    def observe(self, step: Step) -> None:
        if step.job.is_finalized and (reading := _reading(step.job, step.now)):
            self._finalized[step.job.id] = reading
            self._has_finalized.set()

    async def spend_since(self, moment: float) -> list[spend.Spend]:
        if self._clock.now() - self._all_read_at > _FRESH_SECONDS:
            await self._read_all()
        return await self._database.read_in_order(spend.since, moment)

    def start(self, tasks: Supervisor) -> None:
        tasks.supervise("The spend recorder", self._catch_up)
        tasks.repeat("The spend recorder", _INTERVAL_SECONDS, self._read_all)
        tasks.repeat("The spend recorder", 0, self._read_finalized)

    async def _catch_up(self) -> None:
        """Record the jobs that were finalized just before a crash."""
        missed = (
            await self._database.read_in_order(spend.metered_jobs) - self._registry.active.keys()
        )
        for job in await self._registry.repository.some(sorted(missed)):
            self.observe(Step(job, job.ended_at or 0, []))

    async def _read_all(self) -> None:
        self._all_read_at = self._clock.now()
        await self._read(self._registry.active.values())

    async def _read_finalized(self) -> None:
        await self._has_finalized.wait()
        await self._read(())

    async def _read(self, active: Iterable[Job]) -> None:
        async with self._lock:
            self._has_finalized.clear()
            now, last = self._clock.now(), list(self._finalized.values())
            if readings := [*last, *filter(None, (_reading(job, now) for job in active))]:
                await self._database.write(spend.record, readings)
            for reading in last:
                del self._finalized[reading.job]


def _reading(job: Job, now: float) -> spend.Reading | None:
    costs = [cost_at(task, now) for task in job.tasks]
    dollars, on_demand = sum(c.dollars for c in costs), sum(c.on_demand for c in costs)
    if not dollars:
        return None
    user, since = job.request.user, job.started_at or job.request.submitted_at
    return spend.Reading(job.id, user, since, now, dollars, on_demand, job.is_finalized)
