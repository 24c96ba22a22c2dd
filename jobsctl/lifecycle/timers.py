"""Rules for what the mere passing of time brings."""

from collections.abc import Iterator

from jobsctl.events import (
    DeadlineMissed,
    DebugHoldExpired,
    LimitReached,
    SchedulingTimedOut,
    TerminationDelayEnded,
    TimerEvent,
)
from jobsctl.lifecycle import accounting, attempts, groups
from jobsctl.lifecycle.model import Job, Outcome, Task
from jobsctl.lifecycle.step import Step
from jobsctl.status import Status


def due(job: Job, task: Task) -> Iterator[tuple[float, TimerEvent]]:
    """Each event that will happen unless the state changes first, and when."""
    if task.keep_until is not None:
        yield task.keep_until, DebugHoldExpired(task.index)
    if task.outcome or task.begun_at is None:
        return
    if not task.attempts and (timeout := job.spec_of(task).job.wait_for_scheduling_timeout):
        yield task.begun_at + timeout, SchedulingTimedOut(task.index)
    if job.primaries_done_at is not None:
        delay = groups.termination_delay(job, task)
        yield job.primaries_done_at + delay, TerminationDelayEnded(task.index)
    if not task.missed_deadline and (deadline := job.deadline_of(task)):
        yield deadline, DeadlineMissed(task.index)
    # During an attempt its agents keep the limits: they know whether it is still running.
    billed = [node.billed_since for node in task.nodes.values() if node.billed_since is not None]
    if billed and not task.attempt:
        seconds = accounting.budget_seconds(job, task, max(billed))
        if seconds is not None:
            yield max(billed) + seconds, LimitReached(task.index, accounting.BUDGET)


def apply(step: Step, task: Task, event: TimerEvent) -> None:
    if event not in (pending for _, pending in due(step.job, task)):
        return
    match event:
        case DebugHoldExpired():
            task.keep_until = None
        case DeadlineMissed():
            task.missed_deadline = True
        case LimitReached():
            attempts.conclude(step, task, attempts.over_limit(event.limit))
        case SchedulingTimedOut():
            last = f" ({task.wait.reason})" if task.wait else ""
            reason = f"no machines within job.wait_for_scheduling_timeout{last}"
            attempts.conclude(step, task, Outcome(Status.CANCELLED, reason))
        case TerminationDelayEnded():
            attempts.conclude(step, task, Outcome(Status.CANCELLED, "the primary tasks are done"))
