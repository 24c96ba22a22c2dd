"""What the API says about jobs. Plain dataclasses, so that a client starts without pydantic.

Times are seconds since the epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from jobsctl.errors import InvalidInputError
from jobsctl.status import Status

LARGEST_SWEEP = 20_000


@dataclass(frozen=True)
class JobFilter:
    statuses: tuple[Status, ...] = ()
    name: str | None = None
    search: str | None = None  # part of the name
    user: str | None = None
    unfinished: bool = False
    unsettled: bool = False  # unfinished, or still holding machines
    infra: str | None = None
    sweep: int | None = None  # the id of its first job
    pool: str | None = None
    workers_of: str | None = None  # the workers of this pool, in place of jobs
    after: float | None = None  # by time of submission
    before: float | None = None
    limit: int | None = None
    fold: bool = False  # one entry for each sweep

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def __post_init__(self) -> None:
        for name, number in (("limit", self.limit), ("sweep", self.sweep)):
            if number is not None and not 0 < number < 2**63:
                raise InvalidInputError(f"`{name}` cannot be {number}.")


@dataclass(frozen=True)
class NodeInfo:
    id: str
    rank: int
    place: str
    address: str | None
    state: str


@dataclass(frozen=True)
class AttemptInfo:
    task: int
    number: int
    place: str
    spot: bool
    started_at: float
    running_at: float | None = None  # when `run` began
    ended_at: float | None = None
    cause: str | None = None  # succeeded, failed, lost, moved or cancelled
    reason: str | None = None
    cost: float | None = None  # dollars, without the machines' boot
    seconds_lost: float | None = None  # work to be done again, and the time until `run` began again


@dataclass(frozen=True)
class TaskInfo:
    name: str
    status: Status
    num_nodes: int
    resources: str
    reason: str | None
    next_try: float | None
    tried: dict[str, str]  # place and its refusal
    nodes: list[NodeInfo]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        nodes = [NodeInfo(**node) for node in data["nodes"]]
        return cls(**{**data, "status": Status(data["status"]), "nodes": nodes})


@dataclass(frozen=True)
class SweepInfo:
    first_id: int
    size: int
    rank: int
    variables: dict[str, str]
    statuses: dict[str, int] | None = None  # how many of its jobs have each, in a folded list


@dataclass(frozen=True)
class JobInfo:
    id: int
    name: str
    user: str
    status: Status
    reason: str | None  # why it waits, or why it ended so
    place: str | None
    recoveries: int
    restarts_on_errors: int
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    cost: float | None  # dollars so far; None if a price is unknown
    on_demand_cost: float | None  # of the same hours
    sweep: SweepInfo | None
    tasks: list[TaskInfo]
    attempts: list[AttemptInfo] = field(default_factory=list)  # left empty in lists of jobs
    last_checkpoint_at: float | None = None  # when the job wrote its newest stored checkpoint

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        parsed: dict[str, Any] = {
            "status": Status(data["status"]),
            "sweep": data["sweep"] and SweepInfo(**data["sweep"]),
            "tasks": [TaskInfo.from_json(task) for task in data["tasks"]],
            "attempts": [AttemptInfo(**attempt) for attempt in data["attempts"]],
        }
        return cls(**data | parsed)


@dataclass(frozen=True)
class CheckpointInfo:
    """A stored checkpoint."""

    task: int
    number: int
    attempt: int | None  # None if it comes from the job that this one retries
    at: float  # when the job wrote it
    size: int | None  # in bytes; unknown if the first release stored it
    files: int | None
    explicit: bool  # the job calls `save()`


def task_with_checkpoint(job_id: int, checkpoints: Sequence[CheckpointInfo], number: int) -> int:
    """The task that a checkpoint's number is about: the last one that has any checkpoint."""
    task = max((each.task for each in checkpoints), default=0)
    numbers = sorted(each.number for each in checkpoints if each.task == task)
    if number not in numbers:
        others = f", only {', '.join(map(str, numbers))}" if numbers else ", nor any other"
        raise InvalidInputError(f"Job {job_id} has no checkpoint {number}{others}.")
    return task


@dataclass(frozen=True)
class EventInfo:
    id: int
    job: int
    at: float
    kind: str
    message: str
    data: dict[str, Any]


@dataclass(frozen=True)
class OfferInfo:
    place: str
    instance_type: str | None
    accelerator: str | None
    spot: bool
    price: float | None  # dollars per node and hour


@dataclass(frozen=True)
class Preview:
    """What a submission would do."""

    offers: list[list[OfferInfo]]  # for each task, best first
    stores: list[str | None]  # for each task, the bucket for its files
    remarks: list[str]
    needs_consent: bool  # it may spend money, or run here without having said `local`

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        offers = [[OfferInfo(**offer) for offer in task] for task in data["offers"]]
        return cls(**{**data, "offers": offers})


@dataclass(frozen=True)
class Finding:
    """One line of `jobsctl check`."""

    works: bool
    message: str


@dataclass(frozen=True)
class Totals:
    statuses: dict[str, int]  # of unfinished jobs
    machines: int
    dollars_per_hour: float
    on_demand_per_hour: float


@dataclass(frozen=True)
class LogChunk:
    task: int
    attempt: int
    rank: int
    end: int  # the offset after `data`, in this node's output for this attempt
    data: bytes
