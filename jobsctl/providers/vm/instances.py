"""A cloud's machines, in the same words for every cloud."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from jobsctl.machines import Launch, Machine, RefusalKind
from jobsctl.providers.vm.api import Json


class Phase(Enum):
    STARTING = auto()
    RUNNING = auto()
    ENDING = auto()  # its processes may still run
    STOPPED = auto()  # its disk is still there
    DELETED = auto()


@dataclass(frozen=True)
class InstanceStatus:
    """What a cloud says of one machine."""

    machine: Machine
    phase: Phase
    public_address: str | None = None
    private_address: str | None = None
    reason: str = ""  # why it ends
    ended_itself: bool = False
    refusal: RefusalKind = RefusalKind.CAPACITY  # what its end means, if it never came up


def is_in(seen: InstanceStatus | None, phase: Phase) -> bool:
    return seen is not None and seen.phase is phase


class Instances(ABC):
    # For this long after its launch, a machine that `describe` leaves out may well exist.
    unlisted_seconds: ClassVar[float] = 300

    @abstractmethod
    async def create(self, launch: Launch, call: Json, script: str) -> Sequence[InstanceStatus]:
        """Make the call. A repeat must start nothing more."""

    @abstractmethod
    async def find(self, region: str, launch_key: str | None) -> Sequence[InstanceStatus]:
        """This installation's machines that are not deleted, or those of one launch."""

    @abstractmethod
    async def describe(self, region: str, ids: Sequence[str]) -> Mapping[str, InstanceStatus]:
        """Leave out those that the cloud does not know."""

    @abstractmethod
    async def delete(self, region: str, ids: Sequence[str]) -> None:
        """Begin to remove machines, with their disks. An unknown id is no error."""

    @abstractmethod
    async def start(self, machine: Machine) -> None:
        """Boot a stopped machine."""

    async def fault(self, machine: Machine) -> str | None:
        """What the cloud's own health checks find wrong with a running machine."""
        return None
