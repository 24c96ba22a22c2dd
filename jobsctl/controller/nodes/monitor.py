"""Keeps in touch with each node. When it cannot, it asks the provider: silence is not death."""

import asyncio

from jobsctl.aio.tasks import is_set_within
from jobsctl.controller.components import Components
from jobsctl.controller.nodes.agent_session import AgentSession
from jobsctl.events import NodeLost, NodeNotReady, PreemptionNoticed
from jobsctl.machines import Machine, Refusal
from jobsctl.providers.base import Condition, MachineState, Provider
from jobsctl.providers.errors import describe

_LONGEST_PAUSE = 15
_PAUSE_AFTER_A_FAULT = 3
_BLIP_SECONDS = 2  # a link that is back by then is not worth a word
_INSPECT_SECONDS = 60
_PEER_SECONDS = 120
_LAST_WORDS_SECONDS = 1


class NodeMonitors:
    def __init__(self) -> None:
        self.by_name: dict[str, NodeMonitor] = {}

    async def attend(
        self, components: Components, job_id: int, task: int, machine: Machine
    ) -> NodeLost:
        provider = await components.providers.get(machine.cloud)
        link = NodeMonitor(
            self, components, provider, AgentSession(components, job_id, task, machine)
        )
        self.by_name[machine.name] = link
        try:
            return await link.keep()
        finally:
            del self.by_name[machine.name]

    def machine_changed(self, name: str) -> None:
        if link := self.by_name.get(name):
            link.suspect.set()
            link.redial.set()

    def has_reached(self, cloud: str, region: str, since: float) -> bool:
        """Whether some node there has been connected without a break since then."""
        return any(
            talk.stream and talk.connected_at <= since
            for talk in (link.session for link in self.by_name.values())
            if (talk.machine.cloud, talk.machine.region) == (cloud, region)
        )


class NodeMonitor:
    def __init__(
        self, links: NodeMonitors, components: Components, provider: Provider, session: AgentSession
    ) -> None:
        self.session = session
        self.suspect = asyncio.Event()
        self.redial = asyncio.Event()
        self._links = links
        self._components = components
        self._provider = provider
        self._fault = ""
        # On the event loop's clock, which does not count a laptop's sleep or our own downtime.
        self._time = asyncio.get_running_loop().time
        self._silent_since = self._time()

    async def keep(self) -> NodeLost:
        """Return only when the node is lost."""
        dialling = asyncio.create_task(self._keep_dialling())
        try:
            while True:
                await self.suspect.wait()
                self.suspect.clear()
                if loss := await self._investigate():
                    break
            until = self._time() + _LAST_WORDS_SECONDS
            while self.session.stream and await is_set_within(self.suspect, until - self._time()):
                self.suspect.clear()
        finally:
            dialling.cancel()
            await asyncio.wait([dialling])
        if loss.stopped:
            await self._collect_remains()
        return loss

    async def connected(self) -> bool:
        """Allows a moment for a link that is just being made."""
        return bool(self.session.stream) or await is_set_within(
            self.session.has_reported, _BLIP_SECONDS
        )

    async def _keep_dialling(self) -> None:
        trying_since = self._time()
        while True:
            self.redial.clear()
            dialled_at = self._time()
            pause = self._provider.dial_seconds
            try:
                await self.session.hold(self._provider)
            except Exception as error:
                self._fault = describe(error)
                if self.session.connected_at >= dialled_at:
                    self._silent_since = trying_since = self._time()
                    if not isinstance(error, OSError | EOFError):  # the link itself was sound
                        pause = _PAUSE_AFTER_A_FAULT
                        await self._say(f"is tried again every {pause} s: {self._fault}")
            self.suspect.set()
            pause = max(pause, (self._time() - trying_since) / 10)
            if await is_set_within(self.redial, min(pause, _LONGEST_PAUSE)):
                trying_since = self._time()

    async def _investigate(self) -> NodeLost | None:
        talk = self.session
        try:
            async with asyncio.timeout(_INSPECT_SECONDS):
                state = await self._provider.inspect(talk.machine)
        except Exception as error:
            await self._say_unreachable(f"and its provider cannot be asked: {describe(error)}")
            return None
        came_up = talk.node.incarnation is not None
        if state.condition is Condition.GONE or (
            state.condition is Condition.DOOMED and not came_up
        ):
            return self._loss(state)
        if state.condition is Condition.DOOMED:
            if talk.node.assignment:  # an exit that came before the notice must be heard first
                await is_set_within(talk.has_reported, _BLIP_SECONDS)
            await talk.tell(
                PreemptionNoticed(talk.task, talk.machine.name, state.reason, state.seconds_left)
            )
        elif state.condition is Condition.BOOTING:
            self._silent_since = self._time()
            if state.reason and not talk.stream:
                await self._say(f"is starting: {state.reason}")
        elif self._is_past_hope(state):
            reason = f"unreachable for too long ({state.reason or self._fault})"
            return self._loss(MachineState(state.condition, reason))
        else:
            await self._say_unreachable(
                f"though its provider says it runs: {state.reason or self._fault}"
            )
        return None

    def _is_past_hope(self, state: MachineState) -> bool:
        """Only with evidence that the fault is not ours: a dropped VPN must end no job."""
        talk = self.session
        patience = talk.job.request.spec.tasks[talk.task].config.jobs.unreachable_timeout
        if talk.stream or self._time() - self._silent_since < patience:
            return False
        # A peer that has only just come back proves nothing: this node may be a dial behind it.
        peers_since = self._time() - min(patience, _PEER_SECONDS)
        return (
            talk.node.assignment is None
            or state.condition is Condition.UNHEALTHY
            or self._links.has_reached(talk.machine.cloud, talk.machine.region, peers_since)
        )

    def _loss(self, state: MachineState) -> NodeLost:
        talk = self.session
        never_came_up = talk.node.incarnation is None
        refusal = Refusal(talk.node.offer, state.refusal, state.reason) if never_came_up else None
        stopped = state.condition is Condition.GONE
        return NodeLost(
            talk.task, talk.machine.name, state.reason, stopped, state.jobs_fault, refusal
        )

    async def _collect_remains(self) -> None:
        """Tried until it works: they may show that the job has ended, and must not run again."""
        while True:
            try:
                return await self.session.collect_remains(self._provider)
            except Exception as error:
                await self._say(f"is gone, and its last output is being fetched: {describe(error)}")
                await asyncio.sleep(_LONGEST_PAUSE)

    async def _say_unreachable(self, detail: str) -> None:
        if not self.session.stream and self._time() - self._silent_since > _BLIP_SECONDS:
            came_up = self.session.node.incarnation is not None
            await self._say(f"{'is unreachable' if came_up else 'has not answered yet'}, {detail}")

    async def _say(self, trouble: str) -> None:
        talk = self.session
        await talk.tell(NodeNotReady(talk.task, talk.machine.name, trouble))
