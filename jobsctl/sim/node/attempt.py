"""One attempt on a simulated node. It keeps the real agent's rules, and runs a `Program`."""

import asyncio
import json
import math
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from jobsctl.errors import JobsctlError
from jobsctl.protocol import messages
from jobsctl.protocol.manifest import Manifest
from jobsctl.protocol.messages import (
    AttemptSpec,
    CheckpointPart,
    DesiredState,
    EndReason,
    Output,
    PrepareCheckpoint,
    Stage,
    StatusReport,
)
from jobsctl.sim.cloud.store import MemoryBucket
from jobsctl.sim.node.program import End, Execution, Program, Records
from jobsctl.sim.node.slots import Slots

T = TypeVar("T")

_PROGRESS = "progress"  # a link in the checkpoint directory, which rank 0 writes
_WORKER = Program(work=math.inf, setup=20)
_CRASH_SECONDS = 0.01
_RETRY_SECONDS = 10
_TERMINATED = 143


class Attempt:
    def __init__(
        self,
        spec: AttemptSpec,
        machine: str,
        records: Records,
        bucket: MemoryBucket,
        slots: Slots,
        notify: Callable[[], None],
    ) -> None:
        variables = spec.run_variables
        self.execution = Execution(
            job=int(variables["SKYPILOT_MANAGED_JOB_ID"]),
            task=int(variables["SKYPILOT_TASK_ID"].rpartition("-")[2]),
            attempt=spec.attempt,
            rank=int(variables["SKYPILOT_NODE_RANK"]),
            ranks=int(variables["SKYPILOT_NUM_NODES"]),
            machine=machine,
            on_peer_vanished=self._miss_peer,
        )
        records.add(self.execution)
        self.spec = spec
        self.report = StatusReport(spec.attempt, Stage.FILES)
        self.end_reason: EndReason | None = None  # known before the report says so
        self.part: CheckpointPart | None = None  # on offer to the controller
        self._records, self._bucket, self._notify = records, bucket, notify
        self.slots = slots  # if this is a pool's worker
        self._program = _WORKER if spec.serves_pool else Program.parse(spec.run)
        self._loop = asyncio.get_running_loop()
        self._order_to_run: asyncio.Future[AttemptSpec] = self._loop.create_future()
        self._state = CheckpointPart(
            spec.attempt, 0, 0, False, None, [], Manifest([], [], [], []).encode()
        )
        self._kill_at = math.inf
        self._may_save = False
        self._limit: asyncio.TimerHandle | None = None
        self._script = asyncio.create_task(self._run_stages())
        self._keeper = asyncio.create_task(self._see_to_the_end())

    @property
    def is_serving_pool(self) -> bool:
        return self.spec.serves_pool and self.report.stage is Stage.RUN and not self.execution.end

    @property
    def is_at_work(self) -> bool:
        if self.is_serving_pool:
            return self.slots.are_at_work
        return not self.report.end_reason and self.report.stage is not Stage.READY

    def obey(self, spec: AttemptSpec) -> None:
        if self._limit:
            self._limit.cancel()
        if spec.limit:
            stop = partial(self._cut_short, EndReason.OVER_LIMIT, self.spec.grace, gently=True)
            self._limit = self._loop.call_later(spec.limit_seconds, stop)
        if spec.desired is DesiredState.RUN and not self._order_to_run.done():
            self._order_to_run.set_result(spec)
        elif spec.desired is DesiredState.INTERRUPT:
            self.interrupt(spec.grace)
        elif spec.desired in (DesiredState.SAVE, DesiredState.STOP):
            self._cut_short(EndReason.STOPPED, spec.grace, gently=spec.desired is DesiredState.SAVE)

    def interrupt(self, grace: float) -> None:
        self._cut_short(EndReason.INTERRUPTED, grace, gently=True)

    def answer(self, survey: PrepareCheckpoint) -> None:
        if not self._state.exit:
            self.part = replace(self._state, prepare_id=survey.number)
            self._notify()

    def kill(self) -> None:
        self._script.cancel()
        self._keeper.cancel()
        self._end(End.KILLED, None)

    async def _run_stages(self) -> tuple[End, int]:
        program, execution = self._program, self.execution
        self._enter(Stage.SETUP)
        await asyncio.sleep(program.setup)
        if not self._order_to_run.done():
            self._enter(Stage.READY)
        spec = await self._order_to_run
        self._enter(Stage.FILES)
        if spec.checkpoints:
            manifest = await _persistently(partial(self._bucket.get, spec.checkpoints[0]))
            assert manifest, "the latest checkpoint is not in the bucket"
            links = json.loads(zlib.decompress(manifest, wbits=31))["links"]
            execution.restored = tuple(json.loads(dict(links)[_PROGRESS]))
        await asyncio.sleep(program.restore)
        self._enter(Stage.RUN)
        execution.began_at = self._loop.time()
        if any(p.end not in (None, End.FINISHED) for p in self._records.peers_of(execution)):
            self._miss_peer()
        failures = program.failures[self._records.failures_before(execution) :]
        if failures and execution.rank == execution.ranks - 1:
            await self._work_until((execution.restored[1] + program.work) / 2)
            return End.FAILED, failures[0]
        await self._work_until(program.work)
        return End.FINISHED, 0

    async def _work_until(self, desired: float) -> None:
        period = self._program.period or math.inf
        while self._progress() + period < desired:
            await asyncio.sleep(period)
            self._save()
        await asyncio.sleep(desired - self._progress())

    async def _see_to_the_end(self) -> None:
        await asyncio.wait([self._script])
        if not self._script.cancelled():
            end, exit_code = self._script.result()
        else:
            end, exit_code = (End.STOPPED, _TERMINATED) if self.end_reason else (End.CRASHED, 1)
        self.end_reason = self.end_reason or EndReason.EXITED
        if self.end_reason is not EndReason.EXITED:
            await self._save_on_signal(has_finished=end is End.FINISHED)
            end = End.STOPPED
        self._end(end, exit_code)
        detail = self.spec.limit if self.end_reason is EndReason.OVER_LIMIT else None
        size = len(self.execution.output)
        self.report = StatusReport(
            self.spec.attempt,
            self.report.stage,
            self.end_reason,
            exit_code,
            detail,
            size,
            is_reusable=True,
        )
        self._notify()
        if self.spec.signed:
            await _persistently(self._leave_results)

    async def _save_on_signal(self, has_finished: bool) -> None:
        if self._may_save and self.spec.serves_pool:
            await self.slots.drain(self._kill_at)
        elif self._may_save and self._program.save is not None:
            progress = self._progress()
            seconds = 0 if has_finished else self._program.save
            await asyncio.sleep(min(seconds, self._kill_at - self._loop.time()))
            if self._loop.time() < self._kill_at:
                self._save(progress, is_last=True)

    async def _leave_results(self) -> None:
        execution, logs = self.execution, self.spec.log_folder
        output = Output(execution.attempt, 0, bytes(execution.output))
        await self._bucket.put(f"{logs}0", messages.encode(output))
        execution.hand_over_output(len(execution.output))
        if self._state.exit or (self._state.serial and self.spec.alone):
            key = self.spec.checkpoint_folder + messages.LAST_PART
            await self._bucket.put(key, messages.encode(self._state))
        await self._bucket.put(logs + messages.RESULT, messages.encode(self.report))
        execution.result_handed_over = True

    def _save(self, progress: float | None = None, is_last: bool = False) -> None:
        progress = self._progress() if progress is None else progress
        self._print(f"saved {progress:.0f}")
        if self.execution.rank == 0:
            link = (_PROGRESS, json.dumps([self.spec.attempt, progress]))
            manifest = Manifest([], [], [], [link]).encode()
            serial = self._state.serial + 1
            self._state = replace(self._state, serial=serial, fresh=[_PROGRESS], payload=manifest)
        if is_last and not self.spec.alone:
            self._state = replace(self._state, exit=messages.FAILURE)
        if self.execution.rank == 0 or is_last:
            self.part = self._state

    def _cut_short(self, end_reason: EndReason, grace: float, gently: bool) -> None:
        self._kill_at = min(self._kill_at, self._loop.time() + grace)
        if self.end_reason or self._script.done():
            return
        self.end_reason = end_reason
        self._may_save = gently and self.report.stage is Stage.RUN
        lead = self.spec.preemption_lead
        if self._may_save and lead and end_reason is EndReason.INTERRUPTED:
            self._loop.call_later(grace - lead, self._script.cancel)
        else:
            self._script.cancel()

    def _miss_peer(self) -> None:
        if self._program.needs_peers and self.report.stage is Stage.RUN:
            self._loop.call_later(_CRASH_SECONDS, self._script.cancel)

    def _end(self, end: End, exit_code: int | None) -> None:
        execution = self.execution
        if execution.end:
            return
        self.slots.kill()
        if end is not End.KILLED:
            self._print(end.name.lower())
        execution.end, execution.exit_code, execution.ended_at = end, exit_code, self._loop.time()
        if end is not End.FINISHED:
            for peer in self._records.peers_of(execution):
                peer.on_peer_vanished()

    def _progress(self) -> float:
        """In seconds of work, those of earlier attempts included."""
        execution = self.execution
        return execution.restored[1] + self._loop.time() - (execution.began_at or 0)

    def _enter(self, stage: Stage) -> None:
        self.report = replace(self.report, stage=stage)
        self._print(stage.value)

    def _print(self, line: str) -> None:
        self.execution.output += f"{line}\n".encode()
        self._notify()


async def _persistently(request: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await request()
        except JobsctlError:
            await asyncio.sleep(_RETRY_SECONDS)
