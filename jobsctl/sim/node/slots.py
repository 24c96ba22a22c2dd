"""The slot server of a simulated pool's worker. Each slot has an ordinary simulated agent."""

import asyncio
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jobsctl.protocol.channels import SLOT_SERVER_CHANNEL, Kind, channel_of_slot, frame
from jobsctl.protocol.messages import Hello, PreemptionNotice
from jobsctl.providers.base import Stream

if TYPE_CHECKING:
    from jobsctl.sim.node.agent import Agent

_POLL_SECONDS = 1


class Slots:
    """The slots of one worker, and the answers to the controller's requests about them."""

    def __init__(self, make_agent: Callable[[str], "Agent"]) -> None:
        self._make_agent = make_agent  # given the fingerprint of its token
        self._agents: dict[str, Agent] = {}
        self._notice: PreemptionNotice | None = None

    def any_alive(self) -> bool:
        return any(agent.is_needed for agent in self._agents.values())

    def any_busy(self) -> bool:
        attempts = (agent.state.attempt for agent in self._agents.values() if agent.is_needed)
        return any(not (attempt and attempt.report.end_reason) for attempt in attempts)

    async def serve(self, hello: Hello, stream: Stream) -> None:
        if hello.channel == SLOT_SERVER_CHANNEL:
            await stream.send(self._answer(**hello.opening or {}))
        by_channel = {channel_of_slot(name): agent for name, agent in self._agents.items()}
        if agent := by_channel.get(hello.channel or ""):
            await agent.serve(stream)

    async def drain(self, until: float) -> None:
        """Give the slots notice, and most of the time that the worker has left."""
        now = asyncio.get_running_loop().time
        self._notice = PreemptionNotice("its worker is being stopped", 0.9 * (until - now()))
        for agent in self._agents.values():
            agent.take_notice(self._notice)
        while self.any_alive() and now() + _POLL_SECONDS < until:
            await asyncio.sleep(_POLL_SECONDS)

    def kill_all(self) -> None:
        for agent in self._agents.values():
            agent.kill()
        self._agents, self._notice = {}, None

    def _answer(self, verb: str, slot: str, **arguments: Any) -> bytes:
        """A slot here never ends without its worker, so it is never asked for a final state."""
        agent = self._agents.get(slot)
        if verb == "start" and not agent:
            agent = self._agents[slot] = self._make_agent(arguments["fingerprint"])
            if self._notice:
                agent.take_notice(self._notice)
        elif verb == "remove" and agent:
            self._agents.pop(slot).kill()
        return frame(Kind.EXIT, json.dumps(bool(agent)).encode())
