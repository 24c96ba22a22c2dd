"""Starts, kills and removes one local node."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from jobsctl.agent.options import Options
from jobsctl.agent.workspace.cleanup import remove_node
from jobsctl.protocol.node_layout import is_alive
from jobsctl.providers.bundle import agent_zip
from jobsctl.providers.common.host_processes import LOG, MARKER, kill_steps, start_agent
from jobsctl.providers.errors import PermanentError


@dataclass(frozen=True)
class LocalNode:
    """A directory on this machine, and the agent that runs in it."""

    directory: Path

    async def start(self, options: Options, environment: dict[str, str]) -> None:
        agent = agent_zip(compiled=True)
        exit_code = await asyncio.to_thread(
            start_agent, self.directory, agent, options.to_argument(), environment
        )
        if exit_code < 0:
            raise OSError(f"the agent was ended by signal {-exit_code} as it started")
        if exit_code:
            raise PermanentError((self.directory / LOG).read_text(errors="replace").strip())

    def is_alive(self) -> bool:
        return is_alive(self.directory)

    async def kill(self) -> None:
        delays = kill_steps(self.directory, _pids_of)
        while delay := await asyncio.to_thread(next, delays, 0.0):
            await asyncio.sleep(delay)

    async def remove(self) -> None:
        await asyncio.to_thread(remove_node, str(self.directory))


def _pids_of(name: str) -> list[int]:
    pids = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            if psutil.Process(pid).environ().get(MARKER) == name:
                pids.append(pid)
    return pids
