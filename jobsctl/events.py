"""Everything that can happen to a job. The stored events are its history."""

from dataclasses import dataclass
from typing import dataclass_transform

from jobsctl.machines import Cause, Launch, Machine, Offer, Refusal
from jobsctl.protocol.messages import Ending, Report, Stage
from jobsctl.status import Status


@dataclass_transform(frozen_default=True)
class Event:
    """Each subclass is a frozen dataclass, and reads as a sentence."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class TaskEvent(Event):
    task: int


class NodeEvent(TaskEvent):
    node: str


# From users


class JobSubmitted(Event):
    user: str

    def __str__(self) -> str:
        return f"Submitted by {self.user}"


class CancelRequested(Event):
    reason: str = "cancelled on request"

    def __str__(self) -> str:
        return f"Cancelling: {self.reason}"


# From other jobs


class TurnCame(Event):
    def __str__(self) -> str:
        return "Its turn in the sweep has come"


class DependenciesMet(Event):
    def __str__(self) -> str:
        return "The jobs that it depends on have succeeded"


# From the clock


class TimerEvent(TaskEvent):
    pass


class SchedulingTimedOut(TimerEvent):
    def __str__(self) -> str:
        return "No machines were found in time"


class LimitReached(TimerEvent):
    limit: str

    def __str__(self) -> str:
        return f"The limit {self.limit} is reached"


class DeadlineMissed(TimerEvent):
    def __str__(self) -> str:
        return "The deadline has passed"


class TerminationDelayEnded(TimerEvent):
    def __str__(self) -> str:
        return "The primary tasks are done"


class KeepingEnded(TimerEvent):
    def __str__(self) -> str:
        return "The time for debugging is over"


# From the search for machines


class RestartScheduled(TaskEvent):
    delay: float

    def __str__(self) -> str:
        return f"Restarting in {self.delay:g} s" if self.delay else "Restarting at once"


class CapacityAwaited(TaskEvent):
    reason: str
    refusals: tuple[Refusal, ...]
    next_try: float | None

    def __str__(self) -> str:
        return f"Waiting: {self.reason}"


class PlaceRuledOut(TaskEvent):
    refusal: Refusal

    def __str__(self) -> str:
        return f"{self.refusal.offer.place} is ruled out: {self.refusal.reason}"


class ZoneGivenUp(TaskEvent):
    def __str__(self) -> str:
        return "No replacement beside the remaining nodes: moving them all"


class LaunchPlanned(TaskEvent):
    launch: Launch

    def __str__(self) -> str:
        return f"Asking {self.launch.offer.place} for {self.launch.count} node(s)"


class LaunchDelayed(TaskEvent):
    reason: str
    next_try: float

    def __str__(self) -> str:
        return f"The launch will be repeated: {self.reason}"


class Launched(TaskEvent):
    key: str
    machines: tuple[Machine, ...]

    def __str__(self) -> str:
        return "Launched " + ", ".join(machine.id for machine in self.machines)


class LaunchRefused(TaskEvent):
    key: str
    refusal: Refusal

    def __str__(self) -> str:
        return f"Refused by {self.refusal.offer.place}: {self.refusal.reason}"


class TaskAbandoned(TaskEvent):
    status: Status
    reason: str

    def __str__(self) -> str:
        return f"Giving up: {self.reason}"


# From nodes and their providers


class NodeConnected(NodeEvent):
    address: str
    incarnation: str

    def __str__(self) -> str:
        return f"{self.node} is connected"


class NodeDelayed(NodeEvent):
    """It is booting, unreachable, or hard to remove."""

    reason: str

    def __str__(self) -> str:
        return f"{self.node} {self.reason}"


class NodeReported(NodeEvent):
    report: Report

    def __str__(self) -> str:
        if self.report.ending:
            return f"{self.node}: {describe_ending(self.report)}"
        if self.report.run_ended:
            return f"{self.node} keeps its background processes until `run` ends on every node"
        doing = {Stage.FILES: "fetching files", Stage.READY: "ready to run"}
        return f"{self.node} is {doing.get(self.report.stage, f'in `{self.report.stage.value}`')}"


class NodeNoticed(NodeEvent):
    """Its machine will soon be taken."""

    reason: str
    seconds: float

    def __str__(self) -> str:
        return f"{self.node} has {self.seconds:g} s left: {self.reason}"


class NodeAtRisk(NodeEvent):
    offer: Offer
    reason: str

    def __str__(self) -> str:
        return f"{self.node} is at risk: {self.reason}"


class CheckpointSaved(TaskEvent):
    """A generation is whole in the store."""

    attempt: int
    generation: int
    at: float | None = None  # when it was taken, if that was not just now

    def __str__(self) -> str:
        return f"Checkpoint {self.generation} is saved"


class NodeLost(NodeEvent):
    reason: str
    stopped: bool = True  # false if it was given up while its processes may be alive
    jobs_fault: bool = False  # as when it ran out of memory
    refusal: Refusal | None = None  # if it never came up

    def __str__(self) -> str:
        return f"{self.node} is lost: {self.reason}"


class NodeOverdue(NodeEvent):
    def __str__(self) -> str:
        return f"{self.node} did not stop in time"


class NodeRemoved(NodeEvent):
    def __str__(self) -> str:
        return f"{self.node} is removed"


# From the state machine itself


class AttemptStarted(TaskEvent):
    attempt: int
    offer: Offer
    num_nodes: int

    def __str__(self) -> str:
        return f"Attempt {self.attempt} started on {self.offer.place}"


class AttemptRunning(TaskEvent):
    attempt: int
    restored: int | None = None  # the checkpoint that it began with: 0 for none, None if unknown

    def __str__(self) -> str:
        start = f", from checkpoint {self.restored}" if self.restored else ""
        return f"Attempt {self.attempt} is running{start}"


class AttemptEnded(TaskEvent):
    attempt: int
    cause: Cause
    reason: str

    def __str__(self) -> str:
        return f"Attempt {self.attempt} ended: {self.reason}"


class StatusChanged(Event):
    status: Status

    def __str__(self) -> str:
        return f"The job is {self.status}"


def describe_ending(report: Report) -> str:
    if report.ending is Ending.STALLED:
        return "no output within job.stall_timeout"
    if report.ending and report.ending is not Ending.EXITED:
        return f"`{report.stage.value}` was {report.ending.value}"
    if report.stage is Stage.FILES:
        return f"the files could not be put in place: {report.detail}"
    exited = f"`{report.stage.value}` exited with code {report.exit_code}"
    return f"{exited} ({report.detail})" if report.detail else exited
