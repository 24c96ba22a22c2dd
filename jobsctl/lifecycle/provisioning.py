"""Rules for getting machines: planning a launch, and what comes of it."""

from dataclasses import replace

from jobsctl.events import (
    LaunchDelayed,
    Launched,
    LaunchPlanned,
    LaunchRefused,
    PlaceRuledOut,
    ReplacementTimedOut,
    RestartScheduled,
    TaskAbandoned,
    TaskEvent,
    Unschedulable,
)
from jobsctl.lifecycle import attempt_ops, attempts, migration
from jobsctl.lifecycle.model import Job, Node, NodePhase, Outcome, Task, Wait
from jobsctl.lifecycle.step import Step
from jobsctl.machines import Launch, Refusal, RefusalKind

REFUSALS_SHOWN = 20


def apply(step: Step, task: Task, event: TaskEvent) -> None:
    missing = step.job.missing_nodes(task)
    launch = task.launch
    match event:
        case RestartScheduled() if task.is_between_attempts and task.not_before is None:
            task.not_before = step.now + event.delay
            if event.delay:
                task.wait = Wait("backing off before the next attempt", task.not_before)
                attempt_ops.dismiss(task.active_nodes)
        case Unschedulable() if missing:
            task.wait = Wait(event.reason, event.next_try)
            note_refusals(task, *event.refusals)
        case PlaceRuledOut() if missing or migration.may_begin(task):
            note_refusals(task, event.refusal)
        case ReplacementTimedOut() if missing:
            attempt_ops.dismiss(task.active_nodes)
        case LaunchPlanned() if _is_wanted(step.job, task, event.launch):
            task.progress = replace(task.progress, asked_at=step.now)
            task.launch, task.wait = event.launch, None
            task.launches += 1
            pool = event.launch.offer.capacity_pool
            task.asked = (pool,) if pool in task.asked else (*task.asked, pool)
        case LaunchDelayed() if launch:
            task.wait = Wait(event.reason, event.next_try)
        case Launched() if launch and launch.key == event.key:
            _enrol(step, task, launch, event)
        case LaunchRefused() if launch and launch.key == event.key:
            task.launch = task.wait = None
            note_refusals(task, event.refusal)
        case TaskAbandoned() if task.attempt:
            task.may_move = False  # a strategy's fault is no reason to end a healthy attempt
        case TaskAbandoned():
            attempts.conclude(step, task, Outcome(event.status, event.reason))


def note_refusals(task: Task, *refusals: Refusal) -> None:
    """Keep the latest refusals, and every one that rules offers out."""
    every = (*task.refusals, *refusals)
    permanent = {r.offer.family: r for r in every if r.kind is RefusalKind.PERMANENT}
    passing = {r.offer.place: r for r in every if r.kind is not RefusalKind.PERMANENT}
    task.refusals = (*permanent.values(), *list(passing.values())[-REFUSALS_SHOWN:])


def _is_wanted(job: Job, task: Task, launch: Launch) -> bool:
    if task.attempt:
        return migration.may_begin(task) and launch.count == job.spec_of(task).num_nodes
    joins_crew = all(
        node.offer.capacity_pool == launch.offer.capacity_pool for node in task.active_nodes
    )
    return joins_crew and launch.count == job.missing_nodes(task)


def _enrol(step: Step, task: Task, launch: Launch, event: Launched) -> None:
    phase = (
        NodePhase.DRAINING
        if task.outcome
        else NodePhase.STANDBY
        if task.attempt
        else NodePhase.ACTIVE
    )
    taken = {node.rank for node in task.active_nodes} if phase is NodePhase.ACTIVE else set()
    free = (rank for rank in range(step.job.spec_of(task).num_nodes) if rank not in taken)
    for machine, rank in zip(event.machines, free, strict=False):
        task.nodes[machine.name] = Node(machine, launch.offer, rank, step.now, phase)
    task.launch = task.wait = None
