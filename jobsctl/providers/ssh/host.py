"""One host, over the one SSH connection that all of its nodes share."""

import asyncio
import base64
import math
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from jobsctl.agent.options import Options
from jobsctl.aio.single_flight import SingleFlight
from jobsctl.aio.tasks import Supervisor, monotonic
from jobsctl.protocol.node_layout import SOCKET
from jobsctl.providers.base import Stream
from jobsctl.providers.bundle import agent_zip
from jobsctl.providers.common.capacity import Capacity
from jobsctl.providers.common.ssh_connection import NotListeningError, Shell, open_shell
from jobsctl.providers.errors import describe
from jobsctl.providers.ssh import remote_call
from jobsctl.providers.ssh.node_pools import Login
from jobsctl.providers.vm.pacing import RateLimit

_REDIAL_SECONDS = 2
_SURVEY_SECONDS = 45
_FACTS_LAST_SECONDS = 300
_SET_ASIDE_SECONDS = 600
# A host that failed last time holds a placement up for no longer than this.
_SECOND_CHANCE_SECONDS = 3
_COMMANDS_AT_ONCE = 4  # sshd's MaxSessions is 10
# A socket's path has at most 107 bytes, and a node's part of it up to 55.
_LONGEST_DIRECTORY = 52

_NO_FORWARDING = (
    "sshd does not forward to a Unix socket, which takes AllowStreamLocalForwarding,"
    " AllowTcpForwarding and a key without `restrict`"
)


class UnreachableError(OSError):
    """No SSH connection can be made."""


@dataclass(frozen=True)
class Facts:
    capacity: Capacity
    directory: str
    address: str  # the host's end of our connection
    search_path: str  # of a login shell
    has_mount_namespaces: bool


_FACTS = TypeAdapter(Facts)


class Host:
    def __init__(self, login: Login, dials: RateLimit, background: Supervisor) -> None:
        self.login = login
        self._dials = dials
        self._background = background
        self._memo = SingleFlight(background)  # for as long as the connection lasts
        self._commands = asyncio.Semaphore(_COMMANDS_AT_ONCE)
        self._unreachable_since: float | None = None
        self._fault = ""  # why the last dial failed
        self._dialled_at = 0.0
        self._failed_dial_began = 0.0
        self._connected_at = math.inf
        self._start_fault = ""
        self._set_aside_until = 0.0

    @property
    def unreachable_seconds(self) -> float:
        return 0 if self._unreachable_since is None else monotonic() - self._unreachable_since

    async def facts(self) -> Facts:
        if monotonic() < self._set_aside_until:
            raise OSError(f"{self._start_fault}; `jobsctl check ssh` has it tried again")
        if self._unreachable_since is not None:
            dial = self._background.start(self._shell())
            await asyncio.wait([dial], timeout=0.01)  # it begins a dial, or joins one
            await asyncio.wait(
                [dial], timeout=self._dialled_at + _SECOND_CHANCE_SECONDS - monotonic()
            )
            if not dial.done():
                raise UnreachableError(self._fault)
            await dial
        return await self._memo.get("facts", self._survey, _FACTS_LAST_SECONDS, _REDIAL_SECONDS)

    async def answers(self) -> bool:
        with suppress(UnreachableError):
            return bool(await self._shell())
        return False

    async def vouches_against(self, other: "Host") -> bool:
        """Whether it was in touch all through the other's failed dial: then our network works."""
        return await self.answers() and self._connected_at < other._failed_dial_began

    async def run(self, function: str, *arguments: object) -> Any:
        """Call a function of on_host.py on the host."""
        async with self._commands:
            shell = await self._shell()
            return remote_call.answer(
                await shell.run(remote_call.COMMAND, remote_call.ask(function, arguments))
            )

    async def start(self, options: Options, search_path: str) -> None:
        """A host that cannot start an agent is set aside, or it would be chosen each time."""
        program = base64.b64encode(agent_zip()).decode()
        try:
            await self.run("start", options.directory, program, options.to_argument(), search_path)
            try:
                async with self.agent(options.directory):
                    pass
            except NotListeningError:
                raise OSError(_NO_FORWARDING) from None
        except OSError as error:
            if not isinstance(error, UnreachableError | ConnectionError):
                self._start_fault = describe(error)
                self._set_aside_until = monotonic() + _SET_ASIDE_SECONDS
            raise

    def reconsider(self) -> None:
        self._set_aside_until = 0

    @asynccontextmanager
    async def agent(self, directory: str) -> AsyncIterator[Stream]:
        channel = await (await self._shell()).channel(f"{directory}/{SOCKET}")
        with closing(channel.writer):
            yield channel

    async def _survey(self) -> Facts:
        async with asyncio.timeout(_SURVEY_SECONDS):
            facts = _FACTS.validate_python(await self.run("survey", self.login.directory))
        if len(os.fsencode(facts.directory)) > _LONGEST_DIRECTORY:
            raise OSError(f"{facts.directory} is too long for a socket: set a shorter `directory`")
        return facts

    async def _shell(self) -> Shell:
        return await self._memo.get("shell", self._dial, math.inf, _REDIAL_SECONDS)

    async def _dial(self) -> Shell:
        self._dialled_at, stack = monotonic(), AsyncExitStack()
        await self._dials.wait()
        try:
            shell = await stack.enter_async_context(open_shell(self.login.host, **self._options()))
        except (OSError, ValueError) as error:  # the second is from a bad key or ~/.ssh/config
            self._unreachable_since = self._unreachable_since or self._dialled_at
            self._failed_dial_began = self._dialled_at
            self._fault = f"{describe(error)}; {_remedy(self.login, describe(error))}"
            raise UnreachableError(self._fault) from None
        self._unreachable_since, self._connected_at = None, monotonic()
        self._background.start(self._hold(shell, stack))
        return shell

    async def _hold(self, shell: Shell, stack: AsyncExitStack) -> None:
        async with stack:
            await shell.connection.wait_closed()
        self._memo.forget()

    def _options(self) -> dict[str, Any]:
        user, key = self.login.user, self.login.identity_file
        return {
            **({"username": user} if user else {}),
            **({"client_keys": [key], "ignore_encrypted": True} if key else {}),
            "keepalive_interval": 15,
            # Whatever ~/.ssh/config says: a job gets no keys, and a terminal would garble answers.
            "agent_forwarding": False,
            "request_pty": False,
        }


def _remedy(login: Login, fault: str) -> str:
    key = ["-i", login.identity_file] if login.identity_file else []
    target = shlex.join([*key, f"{login.user}@{login.host}" if login.user else login.host])
    if "Host key" in fault:
        return f"run `ssh {target} true`, and check the key that it shows"
    if "Permission denied" in fault:
        return f"run `ssh-copy-id {target}`, or `ssh-add` if the key has a passphrase"
    return f"try `ssh {target} true`"
