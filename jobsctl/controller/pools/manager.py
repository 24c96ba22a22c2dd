"""Makes, changes and ends pools, and keeps each at the size that it should have."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from jobsctl.controller.components import Components
from jobsctl.controller.nodes.exec import ExecSessions
from jobsctl.controller.pools.index import PoolIndex, ready_node, trouble_of
from jobsctl.controller.pools.scaling import Scaler, current_task
from jobsctl.controller.views.job import job_info
from jobsctl.errors import JobsctlError
from jobsctl.events import AttemptRunning, CancelRequested, StatusChanged, TaskAbandoned
from jobsctl.lifecycle import job as lifecycle
from jobsctl.lifecycle.model import Job, JobIdentity
from jobsctl.lifecycle.step import Step
from jobsctl.pool_views import PoolInfo, WorkerInfo
from jobsctl.state.pools import PoolRecord, PoolRepository
from jobsctl.status import Status

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 0.5


class Pools:
    def __init__(
        self,
        components: Components,
        store: PoolRepository,
        pool_index: PoolIndex,
        shells: ExecSessions,
    ) -> None:
        self.pool_index = pool_index
        self._components = components
        self._store = store
        self._shells = shells
        self._scalers: defaultdict[str, Scaler] = defaultdict(Scaler)
        self._unsaved: set[str] = set()
        self._turn = asyncio.Lock()
        self._in_use = asyncio.Event()

    async def apply(self, pool: PoolRecord) -> None:
        """Workers made from an earlier file finish their jobs, and are replaced."""
        await asyncio.shield(self._change(pool.name, lambda: pool))

    async def resize(self, name: str, workers: int) -> None:
        def resized() -> PoolRecord:
            pool = self.pool_index.get(name)
            return replace(pool, min_workers=workers, max_workers=workers, failures=())

        await asyncio.shield(self._change(name, resized))

    async def down(self, name: str) -> None:
        """Return once that is stored, and the waiting jobs have ended."""
        await asyncio.shield(self._change(self.pool_index.get(name).name, lambda: None))

    async def describe(self, pool: PoolRecord) -> PoolInfo:
        members = self.pool_index.members[pool.name]
        tasks = [task for job in members.jobs.values() if (task := current_task(job))]
        running = sum(bool(task.attempt) for task in tasks)
        wanted = {worker.id for worker in self.pool_index.wanted_workers(pool)}
        failed = await self._components.registry.store.some(pool.failures)
        workers = sorted(({job.id: job for job in failed} | members.workers).items())
        return PoolInfo(
            name=pool.name,
            user=pool.request.user,
            min_workers=pool.min_workers,
            max_workers=pool.max_workers,
            waiting=len(tasks) - running,
            running=running,
            trouble=trouble_of(pool),
            workers=[self._worker_info(worker, id in wanted) for id, worker in workers],
        )

    def observe(self, step: Step) -> None:
        job = step.job
        if not (name := job.request.worker_of or job.request.pool):
            return
        self.pool_index.observe(job)
        self._in_use.set()
        if not (pool := self.pool_index.pools.get(name)):
            return
        if job.request.pool:
            if pool.failures and any(isinstance(event, AttemptRunning) for event in step.events):
                self._update(replace(pool, failures=()))
        elif job.outcome and job.status.is_failure and StatusChanged(job.status) in step.events:
            self._note_failure(pool, job, job.outcome.reason)

    async def run(self) -> None:
        try:
            await self._keep_reviewing()
        finally:
            for name in sorted(self._unsaved & self.pool_index.pools.keys()):
                with suppress(JobsctlError):  # it costs one more failed worker at most
                    await self._store.save(self.pool_index.pools[name])

    async def _keep_reviewing(self) -> None:
        while True:
            self._in_use.clear()
            for name in sorted({*self.pool_index.pools, *self.pool_index.members}):
                try:
                    async with self._turn:
                        await self._review(name)
                except Exception:
                    log.exception("The pool %s could not be reviewed", name)
            if not self.pool_index.pools and not self.pool_index.members:
                await self._in_use.wait()
            await asyncio.sleep(_REVIEW_SECONDS)

    async def _change(self, name: str, changed: Callable[[], PoolRecord | None]) -> None:
        async with self._turn:
            if pool := changed():
                await self._store.save(pool)
                self.pool_index.pools[name] = pool
            else:
                await self._store.delete(name)
                self.pool_index.pools.pop(name, None)
            self._scalers.pop(name, None)
            self._in_use.set()
            self._components.capacity_queue.capacity_freed()
            await self._review(name)

    def _note_failure(self, pool: PoolRecord, worker: Job, reason: str | None) -> None:
        if worker.request.plans == pool.request.plans:
            self._update(replace(pool, failures=(*pool.failures, worker.id), last_failure=reason))
            self._components.capacity_queue.capacity_freed()  # so that its jobs say why they wait

    def _update(self, pool: PoolRecord) -> None:
        """At once in memory, and on disk with its next review."""
        self.pool_index.pools[pool.name] = pool
        self._unsaved.add(pool.name)

    async def _review(self, name: str) -> None:
        pool_index = self.pool_index
        if name not in pool_index.pools:
            await self._wind_down(name)
            return
        if name in self._unsaved:
            self._unsaved.remove(name)
            await self._store.save(pool_index.pools[name])
        pool, members = pool_index.pools[name], pool_index.members[name]
        live = [worker.id for worker in members.workers.values() if not worker.outcome]
        busy = {id for id in live if pool_index.slots_on(id) or self._shells.hold(id, 0)}
        wanted = [worker.id for worker in pool_index.wanted_workers(pool)]
        now = self._components.clock.now()
        more, surplus = self._scalers[name].plan(pool, members.jobs.values(), wanted, busy, now)
        drained = sorted(set(live) - busy - set(wanted))
        await self._retire(drained + surplus, "its pool no longer needs it")
        if not trouble_of(pool):
            room = pool.max_workers - (len(live) - len(drained))
            await asyncio.gather(*(self._start_worker(pool) for _ in range(min(more, room))))

    async def _wind_down(self, name: str) -> None:
        members, reason = self.pool_index.members[name], f"the pool {name} was taken down"
        await self._retire([w.id for w in members.workers.values() if not w.outcome], reason)
        waiting = defaultdict(list)
        for job in members.jobs.values():
            if (task := current_task(job)) and not task.attempt:
                waiting[task.index].append(job.id)
        for index, job_ids in waiting.items():
            abandoned = TaskAbandoned(index, Status.FAILED_NO_RESOURCE, reason)
            await self._components.registry.record(job_ids, abandoned)
        if not members.workers and not members.jobs:
            del self.pool_index.members[name]

    async def _start_worker(self, pool: PoolRecord) -> None:
        registry, now = self._components.registry, self._components.clock.now()
        (job_id,) = registry.next_ids(1)
        request = replace(pool.request, id=job_id, submitted_at=now)
        step = lifecycle.submit(job_id, request, JobIdentity(job_id, now))
        await registry.add([step], None, pool.sealed_secrets)

    async def _retire(self, worker_ids: list[int], reason: str) -> None:
        self.pool_index.retiring.update(worker_ids)
        await self._components.registry.record(worker_ids, CancelRequested(reason))

    def _worker_info(self, worker: Job, is_wanted: bool) -> WorkerInfo:
        if worker.outcome:
            state = "failed" if worker.outcome.status.is_failure else "stopping"
        else:
            state = "draining" if not is_wanted else "ready" if ready_node(worker) else "starting"
        info = job_info(worker, self._components.clock.now())
        jobs = self.pool_index.jobs_on(worker.id)
        return WorkerInfo(
            worker.id, state, info.place, jobs, info.recoveries, info.cost, info.reason
        )
