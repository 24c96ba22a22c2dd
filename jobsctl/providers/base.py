"""The protocol between the controller and a provider."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Protocol

from jobsctl.clock import Clock
from jobsctl.home import Home
from jobsctl.machines import Launch, Machine, Offer, RefusalKind, machine_names
from jobsctl.protocol import messages
from jobsctl.protocol.messages import Message, Output, StatusReport
from jobsctl.providers.message_validation import checked
from jobsctl.spec import Candidate, Config, TaskSpec
from jobsctl.views import Finding


@dataclass(frozen=True)
class Context:
    """What the controller lends a provider."""

    installation: str  # marks our machines among those of other installations
    home: Home
    clock: Clock
    config: Callable[[], Config]  # the installation's; a task's own is in its spec
    secret: Callable[[str], bytes]  # 32 bytes that are always the same for the same label
    job_secrets: Callable[[int, int], Awaitable[dict[str, str]]]  # by job id and task index
    machine_changed: Callable[[str], None]  # takes our name for it; leads to an `inspect`
    capacity_freed: Callable[[], None]  # lets waiting jobs try again at once

    def agent_token(self, launch_key: str) -> str:
        """What the agents of a launch demand of whoever dials them."""
        return self.secret(f"agent of {launch_key}").hex()


@dataclass(frozen=True)
class LaunchRequest:
    key: str
    offer: Offer
    count: int
    job_id: int
    task_index: int
    job_name: str
    attempt: int
    task: TaskSpec
    candidate: Candidate
    user: str
    search_path: str  # the submitter's PATH

    @property
    def names(self) -> list[str]:
        return machine_names(self.key, self.count)


class Condition(Enum):
    BOOTING = auto()  # the provider limits how long this lasts
    RUNNING = auto()
    UNHEALTHY = auto()  # running for all we know, but the provider sees a fault on its side
    DOOMED = auto()  # about to be taken
    GONE = auto()  # with proof that its processes have stopped


@dataclass(frozen=True)
class MachineState:
    condition: Condition
    reason: str = ""
    seconds_left: float = 0  # if DOOMED
    jobs_fault: bool = False  # if GONE, as when it ran out of memory
    refusal: RefusalKind = RefusalKind.CAPACITY  # what it means, if GONE without ever coming up


class Stream(Protocol):
    """Bytes to and from an agent. A broken one raises OSError or EOFError."""

    async def receive(self, size: int) -> bytes:
        """Return exactly `size` bytes."""

    async def send(self, data: bytes) -> None:
        """Calls may overlap. The data of each stays in one piece."""


async def receive_message(stream: Stream) -> Message:
    header, payload = messages.decode_lengths(await stream.receive(messages.LENGTHS.size))
    return checked(messages.decode(await stream.receive(header), await stream.receive(payload)))


@dataclass
class SocketStream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def receive(self, size: int) -> bytes:
        return await self.reader.readexactly(size)

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()


class Provider(ABC):
    """Any call may be cancelled, or repeated after a crash. Import SDKs in methods, not on top."""

    display_name: ClassVar[str]
    # The job-file and config keys that it acts on, such as "resources.ports".
    # Users are told of any other that they set.
    honours: ClassVar[frozenset[str]] = frozenset()
    # The environment variables that choose the account or cluster.
    credential_env_vars: ClassVar[tuple[str, ...]] = ()
    # Its machines are billed and come and go, so their jobs need a bucket to leave results in.
    needs_bucket: ClassVar[bool] = False
    # How often a booting machine is dialled.
    dial_seconds: ClassVar[float] = 1
    # A link that is silent for this long is broken.
    silence_seconds: ClassVar[float] = 3 * messages.HEARTBEAT_SECONDS

    def __init__(self, context: Context) -> None:
        self.context = context

    async def open(self) -> None:  # noqa: B027 - optional
        """Called once, before anything else. It must not fail for want of credentials."""

    async def close(self) -> None:  # noqa: B027 - optional
        """Called when the controller stops. Machines go on."""

    @abstractmethod
    async def check(self, config: Config) -> Sequence[Finding]:
        """Say what works and what is missing. The provider is enabled if anything works."""

    @abstractmethod
    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        """What could ever serve the candidate. If nothing, raise PermanentError with why."""

    @abstractmethod
    async def prepare(self, request: LaunchRequest) -> str:
        """Return the exact request for `launch`, without secrets. It starts no machine.

        A refusal from here is not remembered, so raise one only if it was cheap to find.
        """

    @abstractmethod
    async def launch(self, launch: Launch) -> Sequence[Machine]:
        """Start all the machines or none. Repeated, it returns the same ones."""

    @abstractmethod
    async def inspect(self, machine: Machine) -> MachineState:
        """Asked whenever a dial fails or a link drops."""

    @abstractmethod
    async def machines(self, region: str) -> Sequence[Machine]:
        """List this installation's machines that are not yet removed, and no others."""

    @abstractmethod
    def connect(self, machine: Machine) -> AbstractAsyncContextManager[Stream]:
        """Dial the machine's agent."""

    @abstractmethod
    async def terminate(self, machine: Machine) -> None:
        """Remove the machine. Return only with proof that its processes have stopped."""

    def identity_reaches(self, task: TaskSpec, bucket_url: str) -> bool:
        """Whether the task's nodes get a role or service account of their own for a bucket."""
        return False

    async def preempt(self, machine: Machine) -> None:
        """Take the machine away with as little warning as can be, as a drill."""
        await self.terminate(machine)

    async def remains(
        self, machine: Machine, attempt: int, offset: int
    ) -> AsyncIterator[Output | StatusReport]:
        """What a gone machine's agent left behind: output from `offset`, then its last report."""
        return
        yield
