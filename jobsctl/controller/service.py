"""What users can ask of a controller."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from jobsctl.controller.admission.enabled_providers import EnabledProviders
from jobsctl.controller.admission.submit import Submitter
from jobsctl.controller.components import Components
from jobsctl.controller.logs.job_logs import Source
from jobsctl.controller.nodes.exec import ExecSessions
from jobsctl.controller.nodes.monitor import NodeMonitors
from jobsctl.controller.pools.manager import Pools
from jobsctl.controller.views.job import job_info
from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.events import CancelRequested
from jobsctl.lifecycle.model import Job, Node, Task
from jobsctl.lifecycle.reasons import job_reason
from jobsctl.protocol.messages import PreemptionNotice
from jobsctl.providers.errors import describe
from jobsctl.views import CheckpointInfo, EventInfo, JobFilter, JobInfo, LogChunk

_CLEANUP_SECONDS = 10
_DRILL_SECONDS = 10


@dataclass
class Controller:
    components: Components
    links: NodeMonitors
    clouds: EnabledProviders
    pools: Pools
    shells: ExecSessions

    @property
    def submitter(self) -> Submitter:
        return Submitter(self.components, self.clouds, self.pools)

    async def jobs(self, wanted: JobFilter) -> list[JobInfo]:
        store, now = self.components.registry.store, self.components.clock.now()
        jobs = await store.find(wanted)
        saved_at = await self.components.files.checkpoints.latest_times([job.id for job in jobs])
        infos = []
        for job in jobs:
            is_folded = wanted.fold and job.request.size > 1
            statuses = await store.statuses_in(job.request.id) if is_folded else None
            infos.append(job_info(job, now, (), statuses, saved_at.get(job.id)))
        return infos

    async def endings(self, job_ids: Sequence[int]) -> AsyncGenerator[JobInfo, None]:
        async for job in self.components.registry.endings(job_ids):
            saved_at = await self._last_checkpoint_at(job)
            yield job_info(job, self.components.clock.now(), last_checkpoint_at=saved_at)

    async def checkpoints(self, job_id: int) -> list[CheckpointInfo]:
        return await self.components.files.list_checkpoints(
            await self.components.registry.get(job_id)
        )

    async def show(self, job_id: int) -> JobInfo:
        return await self._in_full(await self.components.registry.get(job_id))

    async def watch(self, job_id: int) -> AsyncGenerator[JobInfo, None]:
        async for job in self.components.registry.watch(job_id):
            yield await self._in_full(job)

    async def events(
        self, job_id: int | None, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[EventInfo, None]:
        if job_id is not None:
            await self.components.registry.get(job_id)
        async for page in self.components.registry.events(job_id, after, follow):
            for event in page:
                yield event

    async def logs(
        self,
        job_id: int,
        task: str | None = None,
        follow: bool = False,
        tail: int | None = None,
        offsets: Mapping[Source, int] | None = None,
    ) -> AsyncGenerator[LogChunk, None]:
        registry, logs = self.components.registry, self.components.logs
        job = await registry.get(job_id)
        index = None if task is None else _task_index(job, task)

        def more_to_come() -> bool:
            job = registry.active.get(job_id)
            return follow and job is not None and not job.status.is_final

        if tail is not None:
            offsets = logs.tail_offsets(job_id, index, tail)
            for source, offset in offsets.items():  # so that the client can resume
                yield LogChunk(*source, offset, b"")
        async for chunk in logs.read(job_id, index, offsets or {}, more_to_come):
            yield chunk

    async def cancel(self, job_ids: Sequence[int]) -> list[int]:
        """Return those that had not ended, or kept machines. If one is unknown, none is touched."""
        jobs = await self.components.registry.get_all(job_ids)
        affected = [
            j.id for j in jobs if not j.status.is_final or any(t.active_nodes for t in j.tasks)
        ]
        await self.components.registry.record(affected, CancelRequested())
        return affected

    async def delete(self, job_ids: Sequence[int]) -> None:
        registry = self.components.registry
        for job in await registry.get_all(job_ids):
            if not job.status.is_final or any(task.active_nodes for task in job.tasks):
                raise InvalidInputError(f"Job {job.id} is still in use. Cancel it first.")
        await registry.until_settled(job_ids, _CLEANUP_SECONDS)
        for job in registry.active.values():
            if job.awaits_jobs and (needed := set(job.request.depends_on).intersection(job_ids)):
                raise InvalidInputError(f"Job {job.id} depends on job {min(needed)}.")
        jobs = await registry.get_all(job_ids)
        await asyncio.gather(*map(self.components.files.forget, jobs))
        await asyncio.gather(*(self.components.logs.forget(job.id) for job in jobs))
        await registry.store.delete(job_ids)

    async def find_node(self, job_id: int, task: str | None, rank: int) -> tuple[Job, Task, Node]:
        """One that has the job's files. Without `task`, it is of the first task that has any."""
        job = await self.components.registry.get(job_id)
        named = job.tasks if task is None else [job.tasks[_task_index(job, task)]]
        for each in named:
            if active_nodes := [
                node for node in each.active_nodes if node.assignment or each.outcome
            ]:
                return job, each, _of_rank(job, active_nodes, rank)
        status = job.status if task is None else named[0].status
        advice = "`job.keep_on_failure` keeps one after a failure"
        why = advice if status.is_failure else job_reason(job)
        subject = f"Job {job.id}" if task is None else f"Task {task} of job {job.id}"
        raise InvalidInputError(
            f"{subject} is {status}, and has no machine to enter" + (f": {why}." if why else ".")
        )

    async def preempt(self, job_id: int, rank: int, notice: float | None) -> None:
        """Take a node away. Return once the job has noticed."""
        job = await self.components.registry.get(job_id)
        if not (active_nodes := [node for task in job.tasks for node in task.active_nodes]):
            raise InvalidInputError(
                f"Job {job.id} is {job.status}, and has no machine to take away."
            )
        machine = _of_rank(job, active_nodes, rank).machine
        if notice:
            link = self.links.by_name.get(machine.name)
            if not link or not await link.connected():
                raise JobsctlError(f"Rank {rank} cannot be given a notice: it is not connected.")
            await link.session.send(PreemptionNotice("preempted as a drill", notice))
        else:
            try:
                await (await self.components.providers.get(machine.cloud)).preempt(machine)
            except Exception as error:
                raise JobsctlError(f"Cannot take {machine.id} away: {describe(error)}") from error
            self.links.machine_changed(machine.name)
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRILL_SECONDS):
                async for job in self.components.registry.watch(job_id):
                    if all(n.machine != machine for task in job.tasks for n in task.active_nodes):
                        return

    async def _in_full(self, job: Job) -> JobInfo:
        events = await self.components.registry.store.attempt_events(job.id)
        saved_at = await self._last_checkpoint_at(job)
        return job_info(job, self.components.clock.now(), events, last_checkpoint_at=saved_at)

    async def _last_checkpoint_at(self, job: Job) -> float | None:
        return (await self.components.files.checkpoints.latest_times([job.id])).get(job.id)


def _task_index(job: Job, name: str) -> int:
    for task in job.tasks:
        if name in (str(task.index), job.name_of(task)):
            return task.index
    tasks = ", ".join(f"{task.index} ({job.name_of(task)})" for task in job.tasks)
    raise InvalidInputError(f"Job {job.id} has no task {name}, only {tasks}.")


def _of_rank(job: Job, active_nodes: list[Node], rank: int) -> Node:
    for node in active_nodes:
        if node.rank == rank:
            return node
    ranks = ", ".join(str(node.rank) for node in active_nodes)
    raise InvalidInputError(f"Job {job.id} has no node of rank {rank}, only {ranks}.")
