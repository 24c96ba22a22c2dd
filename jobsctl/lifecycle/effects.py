"""What the outside world owes a job.

Effects follow from the state, so storing a job stores its pending effects too, and after a restart
there is nothing to replay. One runs for as long as `pending` keeps returning it. Each may be cut
off and run again at any point.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from jobsctl.events import TimerEvent
from jobsctl.lifecycle import groups, migration, timers
from jobsctl.lifecycle.model import Job, Node, NodePhase, Task
from jobsctl.machines import Launch, Machine, Offer, Refusal, RefusalKind, Setback
from jobsctl.protocol.messages import DesiredState


@dataclass(frozen=True, slots=True)
class AwaitJobs:
    job_ids: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Timer:
    at: float
    event: TimerEvent


@dataclass(frozen=True, slots=True)
class TaskEffect:
    task: int


@dataclass(frozen=True, slots=True)
class AskStrategy(TaskEffect):
    setback: Setback


@dataclass(frozen=True, slots=True)
class Schedule(TaskEffect):
    launch_number: int
    count: int
    not_before: float
    beside: Offer | None  # of the nodes that the new ones are to join
    ruled_out: tuple[Refusal, ...]
    is_move: bool = False  # the task is running, and may find something better


@dataclass(frozen=True, slots=True)
class StartMachines(TaskEffect):
    launch: Launch


@dataclass(frozen=True, slots=True)
class MonitorNode(TaskEffect):
    machine: Machine


@dataclass(frozen=True, slots=True)
class SyncSpec(TaskEffect):
    node: str
    attempt: int
    desired: DesiredState
    hosts: tuple[tuple[str, str], ...]
    peers_done: bool


@dataclass(frozen=True, slots=True)
class AwaitStop(TaskEffect):
    node: str
    until: float


@dataclass(frozen=True, slots=True)
class Terminate(TaskEffect):
    machine: Machine


Effect = AwaitJobs | Timer | TaskEffect


def pending(job: Job) -> Iterator[Effect]:
    if job.awaits_turn and not job.outcome:
        return
    if job.awaits_jobs and not job.outcome:
        yield AwaitJobs(job.request.depends_on)
    hosts = groups.hosts(job)
    for task in job.tasks:
        yield from (Timer(at, event) for at, event in timers.due(job, task))
        yield from _for_machines_wanted(job, task)
        for node in task.nodes.values():
            yield from _for_node(task, node, hosts)


def _for_machines_wanted(job: Job, task: Task) -> Iterator[Effect]:
    number = task.launches + 1
    ruled_out = tuple(r for r in task.refusals if r.kind is RefusalKind.PERMANENT)
    if task.launch:  # even after a cancel: only its answer says what there is to remove
        yield StartMachines(task.index, task.launch)
    if task.not_before is None:
        if task.setback and task.is_between_attempts:
            yield AskStrategy(task.index, task.setback)
    elif count := job.missing_nodes(task):
        beside = next((node.offer for node in task.active_nodes), None)
        yield Schedule(task.index, number, count, task.not_before, beside, ruled_out)
    elif migration.may_begin(task):
        yield Schedule(task.index, number, job.spec_of(task).num_nodes, 0, None, ruled_out, True)


def _for_node(task: Task, node: Node, hosts: tuple[tuple[str, str], ...]) -> Iterator[Effect]:
    if node.phase is NodePhase.TERMINATING:
        yield Terminate(task.index, node.machine)
        return
    yield MonitorNode(task.index, node.machine)
    if assignment := node.assignment:
        peers_done = assignment.run_ended and task.has_run_ended_everywhere(assignment.attempt)
        yield SyncSpec(
            task.index, node.machine.name, assignment.attempt, assignment.desired, hosts, peers_done
        )
        if assignment.stop_by is not None:
            yield AwaitStop(task.index, node.machine.name, assignment.stop_by)
