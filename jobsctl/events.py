"""The events that change a job's state. The stored events are the job's history."""

from dataclasses import dataclass
from typing import ClassVar, dataclass_transform

from jobsctl.machines import Cause, Launch, Machine, Offer, Refusal
from jobsctl.protocol.messages import EndReason, Stage, StatusReport
from jobsctl.status import Status


@dataclass_transform(frozen_default=True)
class Event:
    """Something that happened to a job. Each subclass is a frozen dataclass.

    Its `kind` is its name in the database and in the API, and never changes. Its `str` is the
    message that users see.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.kind = kind
        dataclass(frozen=True)(cls)


class TaskEvent(Event):
    """An event of one task, which is given by its index."""

    task: int


class NodeEvent(TaskEvent):
    """An event of one node, which is given by its machine's name."""

    node: str


# From users


class JobSubmitted(Event, kind="JobSubmitted"):
    """A user submitted the job."""

    user: str

    def __str__(self) -> str:
        return f"Submitted by {self.user}"


class CancelRequested(Event, kind="CancelRequested"):
    """A user or the controller cancelled the job."""

    reason: str = "cancelled on request"

    def __str__(self) -> str:
        return f"Cancelling: {self.reason}"


# From other jobs


class Admitted(Event, kind="TurnCame"):
    """The sweep throttle let the job start."""

    def __str__(self) -> str:
        return "Leaving the sweep's queue"


class DependenciesMet(Event, kind="DependenciesMet"):
    """Every job that this one depends on has succeeded."""

    def __str__(self) -> str:
        return "The jobs that it depends on have succeeded"


# From the clock


class TimerEvent(TaskEvent):
    """An event that happens at a time which follows from the job's state."""


class SchedulingTimedOut(TimerEvent, kind="SchedulingTimedOut"):
    """The first attempt got no machines within `job.wait_for_scheduling_timeout`."""

    def __str__(self) -> str:
        return "No machines were found within job.wait_for_scheduling_timeout"


class LimitReached(TimerEvent, kind="LimitReached"):
    """The task reached a limit, such as its budget, between attempts."""

    limit: str

    def __str__(self) -> str:
        return f"Reached the limit {self.limit}"


class DeadlineMissed(TimerEvent, kind="DeadlineMissed"):
    """The task's deadline passed before it ended."""

    def __str__(self) -> str:
        return "The deadline has passed"


class TerminationDelayEnded(TimerEvent, kind="TerminationDelayEnded"):
    """The time is up for the other tasks of a job group whose primary tasks have ended."""

    def __str__(self) -> str:
        return "The primary tasks are done"


class DebugHoldExpired(TimerEvent, kind="KeepingEnded"):
    """The time for which `job.keep_on_failure` keeps a failed task's nodes is up."""

    def __str__(self) -> str:
        return "job.keep_on_failure expired; terminating the nodes"


# From the scheduler and from launches


class RestartScheduled(TaskEvent, kind="RestartScheduled"):
    """The strategy chose how long to wait after a setback."""

    delay: float

    def __str__(self) -> str:
        return f"Restarting in {self.delay:g} s" if self.delay else "Restarting now"


class Unschedulable(TaskEvent, kind="CapacityAwaited"):
    """No offer can be launched now."""

    reason: str
    refusals: tuple[Refusal, ...]
    next_try: float | None

    def __str__(self) -> str:
        return f"Waiting: {self.reason}"


class PlaceRuledOut(TaskEvent, kind="PlaceRuledOut"):
    """A provider refused an offer permanently, before any launch."""

    refusal: Refusal

    def __str__(self) -> str:
        return f"{self.refusal.offer.place} is ruled out: {self.refusal.reason}"


class ReplacementTimedOut(TaskEvent, kind="ZoneGivenUp"):
    """A lost node could not be replaced in the zone of the remaining nodes."""

    def __str__(self) -> str:
        return "No capacity in this zone; relaunching all nodes elsewhere"


class LaunchPlanned(TaskEvent, kind="LaunchPlanned"):
    """The scheduler chose an offer, and its launch is ready to be sent."""

    launch: Launch

    def __str__(self) -> str:
        return f"Requesting {self.launch.count} node(s) from {self.launch.offer.place}"


class LaunchDelayed(TaskEvent, kind="LaunchDelayed"):
    """A launch failed with an unknown outcome, and will be repeated."""

    reason: str
    next_try: float

    def __str__(self) -> str:
        return f"The launch will be retried: {self.reason}"


class Launched(TaskEvent, kind="Launched"):
    """The provider created the machines of a launch."""

    key: str
    machines: tuple[Machine, ...]

    def __str__(self) -> str:
        return "Launched " + ", ".join(machine.id for machine in self.machines)


class LaunchRefused(TaskEvent, kind="LaunchRefused"):
    """The provider refused a launch, and created nothing."""

    key: str
    refusal: Refusal

    def __str__(self) -> str:
        return f"Refused by {self.refusal.offer.place}: {self.refusal.reason}"


class TaskAbandoned(TaskEvent, kind="TaskAbandoned"):
    """The controller cannot run the task, and ends it."""

    status: Status
    reason: str

    def __str__(self) -> str:
        return f"Giving up: {self.reason}"


# From nodes and their providers


class NodeConnected(NodeEvent, kind="NodeConnected"):
    """The controller connected to the node's agent."""

    address: str
    incarnation: str

    def __str__(self) -> str:
        return f"{self.node} is connected"


class NodeNotReady(NodeEvent, kind="NodeDelayed"):
    """The node is booting or unreachable, or its termination is failing."""

    reason: str

    def __str__(self) -> str:
        return f"{self.node} {self.reason}"


class NodeReported(NodeEvent, kind="NodeReported"):
    """The node's agent reported the status of its attempt."""

    report: StatusReport

    def __str__(self) -> str:
        if self.report.end_reason:
            return f"{self.node}: {describe_end(self.report)}"
        if self.report.run_ended:
            return f"{self.node} keeps its background processes until `run` ends on every node"
        doing = {Stage.FILES: "fetching files", Stage.READY: "ready to run"}
        return f"{self.node} is {doing.get(self.report.stage, f'in `{self.report.stage.value}`')}"


class PreemptionNoticed(NodeEvent, kind="NodeNoticed"):
    """The node got a preemption notice: its machine will be taken in `seconds`."""

    reason: str
    seconds: float

    def __str__(self) -> str:
        return f"{self.node} will be preempted in {self.seconds:g} s: {self.reason}"


class NodeAtRisk(NodeEvent, kind="NodeAtRisk"):
    """The node's provider hinted that a preemption is likely."""

    offer: Offer
    reason: str

    def __str__(self) -> str:
        return f"{self.node} is at risk of preemption: {self.reason}"


class CheckpointSaved(TaskEvent, kind="CheckpointSaved"):
    """A checkpoint was committed to the store."""

    attempt: int
    generation: int
    at: float | None = None  # when it was taken, if that was not just now

    def __str__(self) -> str:
        return f"Checkpoint {self.generation} is saved"


class NodeLost(NodeEvent, kind="NodeLost"):
    """The node is gone, or has been unreachable for too long."""

    reason: str
    stopped: bool = True  # false if it was given up while its processes may be alive
    jobs_fault: bool = False  # as when it ran out of memory
    refusal: Refusal | None = None  # if it never came up

    def __str__(self) -> str:
        return f"{self.node} is lost: {self.reason}"


class GracePeriodExceeded(NodeEvent, kind="NodeOverdue"):
    """The node did not stop its attempt within the grace period."""

    def __str__(self) -> str:
        return f"{self.node} did not stop within its grace period"


class NodeRemoved(NodeEvent, kind="NodeRemoved"):
    """The provider confirmed that the node's machine is terminated."""

    def __str__(self) -> str:
        return f"{self.node} is removed"


# From the state machine itself


class AttemptStarted(TaskEvent, kind="AttemptStarted"):
    """All of an attempt's nodes are connected, and begin to fetch files and run `setup`."""

    attempt: int
    offer: Offer
    num_nodes: int

    def __str__(self) -> str:
        return f"Attempt {self.attempt} started on {self.offer.place}"


class AttemptRunning(TaskEvent, kind="AttemptRunning"):
    """An attempt began `run`."""

    attempt: int
    restored: int | None = None  # the checkpoint that it began with: 0 for none, None if unknown

    def __str__(self) -> str:
        start = f", from checkpoint {self.restored}" if self.restored else ""
        return f"Attempt {self.attempt} is running{start}"


class AttemptEnded(TaskEvent, kind="AttemptEnded"):
    """An attempt ended, though its processes may still be stopping."""

    attempt: int
    cause: Cause
    reason: str

    def __str__(self) -> str:
        return f"Attempt {self.attempt} ended: {self.reason}"


class StatusChanged(Event, kind="StatusChanged"):
    """The job's status changed."""

    status: Status

    def __str__(self) -> str:
        return f"The job is {self.status}"


def describe_end(report: StatusReport) -> str:
    """Describe for users how an attempt ended on one node."""
    if report.end_reason is EndReason.STALLED:
        return "no output within job.stall_timeout"
    if report.end_reason and report.end_reason is not EndReason.EXITED:
        return f"`{report.stage.value}` was {report.end_reason.value}"
    if report.stage is Stage.FILES:
        return f"the files could not be put in place: {report.detail}"
    exited = f"`{report.stage.value}` exited with code {report.exit_code}"
    return f"{exited} ({report.detail})" if report.detail else exited
