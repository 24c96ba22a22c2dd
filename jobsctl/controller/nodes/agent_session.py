"""The controller's side of the agent protocol, for one node."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from jobsctl.controller.components import Components
from jobsctl.controller.data.store_access import StoreAccess
from jobsctl.controller.logs.job_logs import Source
from jobsctl.controller.nodes.attempt_spec import build_attempt_spec
from jobsctl.events import Event, NodeAtRisk, NodeConnected, NodeReported, PreemptionNoticed
from jobsctl.lifecycle.model import Job, Node
from jobsctl.machines import Machine
from jobsctl.protocol import messages
from jobsctl.protocol.messages import (
    Ack,
    CheckpointPart,
    EndReason,
    Fetch,
    Hello,
    Message,
    Output,
    PreemptionNotice,
    ProtocolError,
    Put,
    RebalanceHint,
    Sign,
    Stage,
    StatusReport,
    Welcome,
)
from jobsctl.providers.base import Provider, Stream, receive_message
from jobsctl.providers.message_validation import checked

_RECEIPT_BYTES = 16 * 2**20  # of output, which its node may then drop
_AGENT_TOO_OLD = (
    "`job.checkpoint_dir` needs a newer agent than its pool's worker has; apply the pool again"
)


class AgentSession:
    def __init__(self, components: Components, job_id: int, task: int, machine: Machine) -> None:
        self.task = task
        self.machine = machine
        self.stream: Stream | None = None  # while connected
        self.connected_at = -math.inf  # on the event loop's clock
        self.has_reported = asyncio.Event()
        self._components = components
        self._job_id = job_id
        self._wants_acks = False
        self._capabilities: list[str] = []  # the agent's
        self._silence: asyncio.Timeout | None = None

    @property
    def job(self) -> Job:
        return self._components.registry.active[self._job_id]

    @property
    def node(self) -> Node:
        return self.job.tasks[self.task].nodes[self.machine.name]

    async def hold(self, provider: Provider) -> None:
        """Dial, and serve the agent until the link breaks, which it raises."""
        async with asyncio.timeout(provider.silence_seconds) as self._silence:
            async with provider.connect(self.machine) as stream:
                welcome = await self._greet(stream)
                self._silence.reschedule(None)
                if welcome.incarnation != self.node.incarnation:
                    await self.collect_remains()  # of the agent before a reboot
                # Before any orders can go out: a new agent would run the old one's attempt again.
                name = self.machine.name
                await self.tell(
                    NodeConnected(self.task, name, welcome.address, welcome.incarnation)
                )
                self.stream = stream
                self.connected_at = asyncio.get_running_loop().time()
                self._wants_acks = welcome.wants_acks
                self._capabilities = welcome.capabilities
                self._components.files.surveys.join(name, self.send)
                try:
                    await self._send_orders()
                    await self._listen(stream, provider.silence_seconds)
                finally:
                    self.stream = None
                    self._components.files.surveys.leave(self.machine.name)
                    self.has_reported.clear()

    async def send_new_orders(self) -> None:
        try:
            await self._send_orders()
        except Exception:  # hang up: the next dial tries again, and says what is wrong
            if self.stream and self._silence and not self._silence.expired():
                self._silence.reschedule(0)

    async def _send_orders(self) -> None:
        if not self.stream or not self.node.assignment:
            return
        secrets = await self._components.providers.context.job_secrets(self._job_id, self.task)
        assignment = self.node.assignment
        if not assignment:
            return
        spec = self.job.request.spec.tasks[self.task]
        if spec.job.checkpoint_dir and messages.CHECKPOINT_DIR not in self._capabilities:
            refusal = StatusReport(
                assignment.attempt, Stage.FILES, EndReason.EXITED, 1, _AGENT_TOO_OLD
            )
            await self.tell(NodeReported(self.task, self.machine.name, refusal))
            return
        about_files = await self._access(assignment.attempt).orders(assignment, secrets)
        job, node = self.job, self.node
        # Orders that have changed meanwhile are sent by the call that their change leads to.
        if node.assignment and (node.assignment.attempt, node.assignment.desired) == (
            assignment.attempt,
            assignment.desired,
        ):
            orders = build_attempt_spec(
                job,
                job.tasks[self.task],
                node,
                assignment,
                cloud_name=self._components.providers.kind(node.offer.cloud).display_name,
                secrets=secrets,
                output_offset=self._output_size(assignment.attempt),
                now=self._components.clock.now(),
            )
            await self.send(replace(orders, **about_files))

    async def send(self, message: Message) -> None:
        if self.stream:
            with suppress(OSError, EOFError):  # the listener notices, and all is sent again
                await self.stream.send(messages.encode(message))

    async def collect_remains(self, provider: Provider | None = None) -> None:
        """What an agent that is gone left in the store, or failing that, with its provider."""
        if not (assignment := self.node.assignment):
            return
        report = await self._hear_all(self._access(assignment.attempt).remains())
        if provider and not report:  # which may be dear: it may have to start the machine
            offset = self._output_size(assignment.attempt)
            report = await self._hear_all(
                provider.remains(self.machine, assignment.attempt, offset)
            )
        if report:  # last, as it lets the next attempt run
            await self._hear(report)

    async def _hear_all(self, messages: AsyncIterator[Message]) -> StatusReport | None:
        report = None
        async for message in messages:
            if isinstance(message, StatusReport):
                with suppress(ProtocolError):
                    report = checked(message)
            else:
                await self._hear(message)
        return report

    async def tell(self, event: Event) -> None:
        await self._components.registry.report(self._job_id, event)

    async def _greet(self, stream: Stream) -> Welcome:
        token = self._components.providers.context.agent_token(self.machine.launch_key)
        await stream.send(
            messages.encode(Hello(messages.VERSION, token, capabilities=messages.CAPABILITIES))
        )
        welcome = await receive_message(stream)
        if not isinstance(welcome, Welcome):
            raise ProtocolError("what answers there is not an agent")
        if welcome.version != messages.VERSION:
            is_newer = welcome.version > messages.VERSION
            advice = "upgrade the controller" if is_newer else "cancel and retry the job"
            raise ProtocolError(f"its agent speaks protocol version {welcome.version}: {advice}")
        return welcome

    async def _listen(self, stream: Stream, silence_seconds: float) -> None:
        while True:
            async with asyncio.timeout(silence_seconds):
                message = await receive_message(stream)
            await self._hear(message)

    async def _hear(self, message: Message) -> None:
        name, assignment = self.machine.name, self.node.assignment
        match message:
            case Output() if assignment and assignment.attempt == message.attempt:
                await self._keep_output(message)
            case StatusReport():
                await self._take_report(message)
            case CheckpointPart() if assignment and assignment.attempt == message.attempt:
                await self._components.files.surveys.hear(self.job, self.task, self.node, message)
            case PreemptionNotice():
                await self.tell(PreemptionNoticed(self.task, name, message.reason, message.seconds))
            case RebalanceHint():
                await self.tell(NodeAtRisk(self.task, name, self.node.offer, message.reason))
            case Fetch() | Put() | Sign() if assignment:
                await self.send(await self._access(assignment.attempt).serve(message))

    async def _keep_output(self, output: Output) -> None:
        logs, source = self._components.logs, self._source(output.attempt)
        logs.append(self._job_id, source, output.offset, output.payload)
        end = output.offset + len(output.payload)
        if self._wants_acks and end // _RECEIPT_BYTES > output.offset // _RECEIPT_BYTES:
            await logs.flush(self._job_id, source)
            await self.send(Ack(output.attempt, end, with_result=False))

    async def _take_report(self, report: StatusReport) -> None:
        if report.end_reason is EndReason.EXITED and report.stage is Stage.FILES:
            await self._access(report.attempt).distrust_files()
        if report.end_reason:
            await self._components.logs.flush(self._job_id, self._source(report.attempt))
        try:
            await self.tell(NodeReported(self.task, self.machine.name, report))
            self.has_reported.set()
        finally:  # a last report ends this very link, and its agent must still learn it was heard
            if report.end_reason and self._wants_acks and not self._is_at_work(report.attempt):
                await self.send(Ack(report.attempt, report.output_size, with_result=True))

    def _is_at_work(self, attempt: int) -> bool:
        job = self._components.registry.active.get(self._job_id)
        node = job.tasks[self.task].nodes.get(self.machine.name) if job else None
        return bool(node and node.assignment and node.assignment.attempt == attempt)

    def _access(self, attempt: int) -> StoreAccess:
        return StoreAccess(self._components.files, self.job, self.task, self.node, attempt)

    def _output_size(self, attempt: int) -> int:
        return self._components.logs.file(self._job_id, self._source(attempt)).size

    def _source(self, attempt: int) -> Source:
        return Source(self.task, attempt, self.node.rank)
