"""Carries out effects. What comes of each is an event."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from jobsctl.controller.components import Components
from jobsctl.controller.nodes.agent_session import AgentSession
from jobsctl.controller.nodes.exec import ExecSessions
from jobsctl.controller.nodes.monitor import NodeMonitors
from jobsctl.controller.scheduling.scheduler import Scheduler
from jobsctl.controller.scheduling.strategy_runner import StrategyError, StrategyRunner
from jobsctl.events import (
    CancelRequested,
    DebugHoldExpired,
    DependenciesMet,
    Event,
    GracePeriodExceeded,
    LaunchDelayed,
    Launched,
    LaunchRefused,
    NodeNotReady,
    NodeRemoved,
    RestartScheduled,
    TaskAbandoned,
)
from jobsctl.lifecycle.effects import (
    AskStrategy,
    AwaitJobs,
    AwaitStop,
    Effect,
    MonitorNode,
    Schedule,
    StartMachines,
    SyncSpec,
    TaskEffect,
    Terminate,
    Timer,
)
from jobsctl.lifecycle.model import Job
from jobsctl.machines import Refusal
from jobsctl.providers.errors import RefusedError, describe
from jobsctl.status import Status

# Long, as a call may stand in a provider's rate limiter. One that is cut off is repeated.
_CALL_SECONDS = 900
# An agent kills what outlasts its grace. This is for its report, even just after our own restart.
_REPORT_SECONDS = 10
# While it stays connected, it may still be uploading a checkpoint or cached writes.
_FLUSH_SECONDS = 1800


@dataclass
class Executor:
    components: Components
    links: NodeMonitors
    shells: ExecSessions

    async def perform(self, job_id: int, effect: Effect) -> Event | None:
        job = self.components.registry.active[job_id]
        try:
            return await self._perform(job, effect)
        except StrategyError as error:
            assert isinstance(effect, TaskEffect)
            return TaskAbandoned(effect.task, Status.FAILED_CONTROLLER, str(error))

    async def _perform(self, job: Job, effect: Effect) -> Event | None:
        job_id, clock = job.id, self.components.clock
        match effect:
            case Timer():
                await clock.sleep_until(effect.at)
                if isinstance(effect.event, DebugHoldExpired):
                    await self.shells.until_released(job_id, effect.event.task)
                return effect.event
            case AwaitJobs():
                return await self._await_jobs(effect.job_ids)
            case AskStrategy():
                delay = await StrategyRunner(job, job.tasks[effect.task], clock.now()).delay()
                return RestartScheduled(effect.task, delay)
            case Schedule():
                await Scheduler(self.components, job, effect).run()
            case StartMachines():
                return await self._launch(job_id, effect)
            case MonitorNode():
                return await self.links.attend(self.components, job_id, effect.task, effect.machine)
            case SyncSpec() if link := self.links.by_name.get(effect.node):
                await link.session.send_new_orders()
            case AwaitStop():
                await clock.sleep_until(effect.until)
                await self._await_last_report(effect.node)
                return GracePeriodExceeded(effect.task, effect.node)
            case Terminate():
                return await self._terminate(job_id, effect)
        return None

    async def _await_last_report(self, node: str) -> None:
        for _ in range(_FLUSH_SECONDS // _REPORT_SECONDS):
            await asyncio.sleep(_REPORT_SECONDS)
            if not (link := self.links.by_name.get(node)) or not link.session.stream:
                return

    async def _await_jobs(self, job_ids: tuple[int, ...]) -> Event:
        async for job in self.components.registry.endings(job_ids):
            if job.status is not Status.SUCCEEDED:
                return CancelRequested(f"job {job.id}, on which it depends, is {job.status}")
        return DependenciesMet()

    async def _launch(self, job_id: int, effect: StartMachines) -> Event:
        """A launch whose outcome is unknown is repeated until it is known."""
        launch, pauses = effect.launch, _pauses()
        while True:
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    provider = await self.components.providers.get(launch.offer.cloud)
                    return Launched(effect.task, launch.key, tuple(await provider.launch(launch)))
            except RefusedError as error:
                refusal = Refusal(launch.offer, error.kind, str(error))
                return LaunchRefused(effect.task, launch.key, refusal)
            except Exception as error:
                next_try = self.components.clock.now() + next(pauses)
                reason = f"{launch.offer.place}: {describe(error)}"
            await self.components.registry.report(
                job_id, LaunchDelayed(effect.task, reason, next_try)
            )
            await self.components.clock.sleep_until(next_try)

    async def _terminate(self, job_id: int, effect: Terminate) -> Event:
        machine, pauses = effect.machine, _pauses()
        while True:
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    await (await self.components.providers.get(machine.cloud)).terminate(machine)
                # One that was given up at its work may have left its log, checkpoint and result.
                await AgentSession(self.components, job_id, effect.task, machine).collect_remains()
                return NodeRemoved(effect.task, machine.name)
            except Exception as error:
                status_message = (
                    f"is not yet removed, which is tried every minute: {describe(error)}"
                )
            await self.components.registry.report(
                job_id, NodeNotReady(effect.task, machine.name, status_message)
            )
            await asyncio.sleep(next(pauses))


def _pauses() -> Iterator[float]:
    yield from (0.5, 1, 2, 4, 8, 15, 30)
    while True:
        yield 60
