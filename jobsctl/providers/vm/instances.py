"""The interface to a cloud's instances, and their status in terms that all clouds share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from jobsctl.machines import Launch, Machine, RefusalKind
from jobsctl.providers.common.sdk import Json

INSTALLATION_TAG = "jobsctl-installation"
LAUNCH_TAG = "jobsctl-launch"


class Phase(Enum):
    """An instance's lifecycle state."""

    STARTING = auto()
    RUNNING = auto()
    STOPPING = auto()  # or being deleted; its processes may still run
    STOPPED = auto()  # its disk is still there
    DELETED = auto()


@dataclass(frozen=True)
class InstanceStatus:
    """One instance, as its cloud describes it."""

    machine: Machine
    phase: Phase
    public_address: str | None = None
    private_address: str | None = None
    reason: str = ""  # why it stopped
    ended_itself: bool = False
    refusal: RefusalKind = RefusalKind.CAPACITY  # what its end means, if it never came up


def has_phase(status: InstanceStatus | None, phase: Phase) -> bool:
    return status is not None and status.phase is phase


class Instances(ABC):
    """The calls that create, list and delete one cloud's instances."""

    # For this long after its launch, a machine that `describe` leaves out may well exist.
    unlisted_seconds: ClassVar[float] = 300

    @abstractmethod
    async def create(self, launch: Launch, call: Json, script: str) -> Sequence[InstanceStatus]:
        """Send the create request, with the boot script added. It must be idempotent."""

    @abstractmethod
    async def find(self, region: str, launch_key: str | None) -> Sequence[InstanceStatus]:
        """List this installation's instances that are not deleted, or those of one launch."""

    @abstractmethod
    async def describe(self, region: str, ids: Sequence[str]) -> Mapping[str, InstanceStatus]:
        """Get each instance's status by id, leaving out ids that the cloud does not know."""

    @abstractmethod
    async def delete(self, region: str, ids: Sequence[str]) -> None:
        """Begin to delete instances, with their disks. An unknown id is not an error."""

    @abstractmethod
    async def start(self, machine: Machine) -> None:
        """Boot a stopped machine."""

    async def health_problem(self, machine: Machine) -> str | None:
        """What the cloud's own health checks find wrong with a running machine."""
        return None
