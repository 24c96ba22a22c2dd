"""Everything that can happen to a job. The stored events are its history."""

from dataclasses import dataclass
from typing import ClassVar, dataclass_transform

from jobsctl.machines import Cause, Launch, Machine, Offer, Refusal
from jobsctl.protocol.messages import EndReason, Stage, StatusReport
from jobsctl.status import Status


@dataclass_transform(frozen_default=True)
class Event:
    """Something that happened to a job. Each subclass is a frozen dataclass.

    Its `kind` is its name in the database and in the API, and never changes.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.kind = kind
        dataclass(frozen=True)(cls)


class TaskEvent(Event):
    task: int


class NodeEvent(TaskEvent):
    node: str


# From users


class JobSubmitted(Event, kind="JobSubmitted"):
    user: str

    def __str__(self) -> str:
        return f"Submitted by {self.user}"


class CancelRequested(Event, kind="CancelRequested"):
    reason: str = "cancelled on request"

    def __str__(self) -> str:
        return f"Cancelling: {self.reason}"


# From other jobs


class Admitted(Event, kind="TurnCame"):
    def __str__(self) -> str:
        return "Its turn in the sweep has come"


class DependenciesMet(Event, kind="DependenciesMet"):
    def __str__(self) -> str:
        return "The jobs that it depends on have succeeded"


# From the clock


class TimerEvent(TaskEvent):
    pass


class SchedulingTimedOut(TimerEvent, kind="SchedulingTimedOut"):
    def __str__(self) -> str:
        return "No machines were found in time"


class LimitReached(TimerEvent, kind="LimitReached"):
    limit: str

    def __str__(self) -> str:
        return f"The limit {self.limit} is reached"


class DeadlineMissed(TimerEvent, kind="DeadlineMissed"):
    def __str__(self) -> str:
        return "The deadline has passed"


class TerminationDelayEnded(TimerEvent, kind="TerminationDelayEnded"):
    def __str__(self) -> str:
        return "The primary tasks are done"


class DebugHoldExpired(TimerEvent, kind="KeepingEnded"):
    def __str__(self) -> str:
        return "The time for debugging is over"


# From the search for machines


class RestartScheduled(TaskEvent, kind="RestartScheduled"):
    delay: float

    def __str__(self) -> str:
        return f"Restarting in {self.delay:g} s" if self.delay else "Restarting at once"


class Unschedulable(TaskEvent, kind="CapacityAwaited"):
    reason: str
    refusals: tuple[Refusal, ...]
    next_try: float | None

    def __str__(self) -> str:
        return f"Waiting: {self.reason}"


class PlaceRuledOut(TaskEvent, kind="PlaceRuledOut"):
    refusal: Refusal

    def __str__(self) -> str:
        return f"{self.refusal.offer.place} is ruled out: {self.refusal.reason}"


class ReplacementTimedOut(TaskEvent, kind="ZoneGivenUp"):
    def __str__(self) -> str:
        return "No replacement beside the remaining nodes: moving them all"


class LaunchPlanned(TaskEvent, kind="LaunchPlanned"):
    launch: Launch

    def __str__(self) -> str:
        return f"Asking {self.launch.offer.place} for {self.launch.count} node(s)"


class LaunchDelayed(TaskEvent, kind="LaunchDelayed"):
    reason: str
    next_try: float

    def __str__(self) -> str:
        return f"The launch will be repeated: {self.reason}"


class Launched(TaskEvent, kind="Launched"):
    key: str
    machines: tuple[Machine, ...]

    def __str__(self) -> str:
        return "Launched " + ", ".join(machine.id for machine in self.machines)


class LaunchRefused(TaskEvent, kind="LaunchRefused"):
    key: str
    refusal: Refusal

    def __str__(self) -> str:
        return f"Refused by {self.refusal.offer.place}: {self.refusal.reason}"


class TaskAbandoned(TaskEvent, kind="TaskAbandoned"):
    status: Status
    reason: str

    def __str__(self) -> str:
        return f"Giving up: {self.reason}"


# From nodes and their providers


class NodeConnected(NodeEvent, kind="NodeConnected"):
    address: str
    incarnation: str

    def __str__(self) -> str:
        return f"{self.node} is connected"


class NodeNotReady(NodeEvent, kind="NodeDelayed"):
    """It is booting, unreachable, or hard to remove."""

    reason: str

    def __str__(self) -> str:
        return f"{self.node} {self.reason}"


class NodeReported(NodeEvent, kind="NodeReported"):
    report: StatusReport

    def __str__(self) -> str:
        if self.report.end_reason:
            return f"{self.node}: {describe_end(self.report)}"
        if self.report.run_ended:
            return f"{self.node} keeps its background processes until `run` ends on every node"
        doing = {Stage.FILES: "fetching files", Stage.READY: "ready to run"}
        return f"{self.node} is {doing.get(self.report.stage, f'in `{self.report.stage.value}`')}"


class PreemptionNoticed(NodeEvent, kind="NodeNoticed"):
    """Its machine will soon be taken."""

    reason: str
    seconds: float

    def __str__(self) -> str:
        return f"{self.node} has {self.seconds:g} s left: {self.reason}"


class NodeAtRisk(NodeEvent, kind="NodeAtRisk"):
    offer: Offer
    reason: str

    def __str__(self) -> str:
        return f"{self.node} is at risk: {self.reason}"


class CheckpointSaved(TaskEvent, kind="CheckpointSaved"):
    """A generation is whole in the store."""

    attempt: int
    generation: int
    at: float | None = None  # when it was taken, if that was not just now

    def __str__(self) -> str:
        return f"Checkpoint {self.generation} is saved"


class NodeLost(NodeEvent, kind="NodeLost"):
    reason: str
    stopped: bool = True  # false if it was given up while its processes may be alive
    jobs_fault: bool = False  # as when it ran out of memory
    refusal: Refusal | None = None  # if it never came up

    def __str__(self) -> str:
        return f"{self.node} is lost: {self.reason}"


class GracePeriodExceeded(NodeEvent, kind="NodeOverdue"):
    def __str__(self) -> str:
        return f"{self.node} did not stop in time"


class NodeRemoved(NodeEvent, kind="NodeRemoved"):
    def __str__(self) -> str:
        return f"{self.node} is removed"


# From the state machine itself


class AttemptStarted(TaskEvent, kind="AttemptStarted"):
    attempt: int
    offer: Offer
    num_nodes: int

    def __str__(self) -> str:
        return f"Attempt {self.attempt} started on {self.offer.place}"


class AttemptRunning(TaskEvent, kind="AttemptRunning"):
    attempt: int
    restored: int | None = None  # the checkpoint that it began with: 0 for none, None if unknown

    def __str__(self) -> str:
        start = f", from checkpoint {self.restored}" if self.restored else ""
        return f"Attempt {self.attempt} is running{start}"


class AttemptEnded(TaskEvent, kind="AttemptEnded"):
    attempt: int
    cause: Cause
    reason: str

    def __str__(self) -> str:
        return f"Attempt {self.attempt} ended: {self.reason}"


class StatusChanged(Event, kind="StatusChanged"):
    status: Status

    def __str__(self) -> str:
        return f"The job is {self.status}"


def describe_end(report: StatusReport) -> str:
    if report.end_reason is EndReason.STALLED:
        return "no output within job.stall_timeout"
    if report.end_reason and report.end_reason is not EndReason.EXITED:
        return f"`{report.stage.value}` was {report.end_reason.value}"
    if report.stage is Stage.FILES:
        return f"the files could not be put in place: {report.detail}"
    exited = f"`{report.stage.value}` exited with code {report.exit_code}"
    return f"{exited} ({report.detail})" if report.detail else exited
