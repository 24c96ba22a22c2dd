"""A node's agent without a node. It speaks the real protocol over any stream, on any event loop."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from jobsctl.agent.options import fingerprint
from jobsctl.protocol import messages
from jobsctl.protocol.messages import (
    AttemptSpec,
    CheckpointPart,
    EndReason,
    Heartbeat,
    Hello,
    Message,
    Output,
    PreemptionNotice,
    PrepareCheckpoint,
    StatusReport,
    Welcome,
)
from jobsctl.providers.base import Stream, receive_message
from jobsctl.sim.cloud.pipe import Tracked
from jobsctl.sim.cloud.store import MemoryBucket
from jobsctl.sim.node.attempt import Attempt
from jobsctl.sim.node.program import Records
from jobsctl.sim.node.slots import Slots


@dataclass
class _Told:
    """What one connection has been told."""

    attempt: Attempt | None = None
    offset: int = 0
    report: StatusReport | None = None
    part: CheckpointPart | None = None
    notice: PreemptionNotice | None = None


@dataclass(eq=False)
class Agent:
    machine: str
    token_fingerprint: str
    records: Records
    bucket: MemoryBucket
    incarnation: str = "first"
    heartbeat_seconds: float | None = messages.HEARTBEAT_SECONDS

    def __post_init__(self) -> None:
        self.attempt: Attempt | None = None
        self.notice: PreemptionNotice | None = None
        self._is_dead = False
        self._session: asyncio.Task[object] | None = None
        self._changed = asyncio.Event()

    @property
    def is_needed(self) -> bool:
        """If not, a real agent would soon end its machine."""
        return bool(self._session or (self.attempt and self.attempt.is_at_work))

    async def serve(self, stream: Stream) -> None:
        """Return when the connection ends. The caller closes it."""
        with suppress(OSError, EOFError):
            hello = await receive_message(stream)
            if self._is_dead or not isinstance(hello, Hello):
                return
            if fingerprint(hello.token) != self.token_fingerprint:
                return
            if hello.channel:
                await self._pass_on(hello, stream)
            else:
                welcome = Welcome(messages.VERSION, self.incarnation, self.machine)
                await stream.send(messages.encode(welcome))
                await self._hold(stream)

    def take_notice(self, notice: PreemptionNotice) -> None:
        self.notice = self.notice or notice
        if self.attempt:
            self.attempt.interrupt(notice.seconds)
        self._changed.set()

    def kill(self) -> None:
        self._is_dead = True
        if self._session:
            self._session.cancel()
        if self.attempt:
            self.attempt.kill()

    async def _pass_on(self, hello: Hello, stream: Stream) -> None:
        if (attempt := self.attempt) and attempt.is_serving_pool:
            await attempt.slots.serve(hello, stream)

    async def _hold(self, stream: Stream) -> None:
        """The newest connection wins."""
        if self._session:
            self._session.cancel()
        self._session = session = asyncio.current_task()
        told = _Told()
        pusher = asyncio.create_task(self._push(stream, told))
        try:
            while True:
                self._handle(await receive_message(stream), told)
        finally:
            pusher.cancel()
            if self._session is session:
                self._session = None

    def _handle(self, message: Message, told: _Told) -> None:
        match message:
            case AttemptSpec():
                self._obey(message)
                attempt = self.attempt
                is_named = attempt and attempt.spec.attempt == message.attempt
                if is_named and attempt is not told.attempt:
                    told.attempt, told.offset = attempt, message.output_offset
                    told.report = told.part = None
                    self._changed.set()
            case PreemptionNotice():
                self.take_notice(message)
            case PrepareCheckpoint() if told.attempt:
                told.attempt.answer(message)

    def _obey(self, spec: AttemptSpec) -> None:
        current = self.attempt
        if not current or (current.spec.attempt < spec.attempt and current.report.end_reason):
            slots = Slots(lambda digest: replace(self, token_fingerprint=digest))
            current = Attempt(
                spec, self.machine, self.records, self.bucket, slots, self._changed.set
            )
            self.attempt = current
            if self.notice:
                current.interrupt(spec.grace)
        if current.spec.attempt == spec.attempt:
            current.obey(spec)

    async def _push(self, stream: Stream, told: _Told) -> None:
        with suppress(OSError):
            while True:
                self._changed.clear()
                while news := self._take_news(told):
                    await stream.send(_encode(news, told))
                try:
                    async with asyncio.timeout(self.heartbeat_seconds):
                        await self._changed.wait()
                except TimeoutError:
                    await stream.send(messages.encode(Heartbeat()))

    def _take_news(self, told: _Told) -> Message | None:
        if self.notice and not told.notice and not self._owes_a_result(told):
            told.notice = self.notice
            return self.notice
        if not (attempt := told.attempt):
            return None
        if attempt.part and attempt.part is not told.part:
            is_first, told.part = told.part is None, attempt.part
            return replace(attempt.part, prepare_id=0) if is_first else attempt.part
        if output := bytes(attempt.execution.output[told.offset :]):
            told.offset += len(output)
            return Output(attempt.spec.attempt, told.offset - len(output), output)
        if attempt.report != told.report:
            told.report = attempt.report
            return attempt.report
        return None

    def _owes_a_result(self, told: _Told) -> bool:
        has_result = self.attempt and self.attempt.end_reason in (
            EndReason.EXITED,
            EndReason.OVER_LIMIT,
        )
        return bool(has_result) and not (told.report and told.report.end_reason)


def _encode(news: Message, told: _Told) -> bytes:
    if not (isinstance(news, Output) and told.attempt):
        return messages.encode(news)
    frame = Tracked(messages.encode(news))
    frame.on_read = partial(told.attempt.execution.hand_over_output, told.offset)
    return frame
