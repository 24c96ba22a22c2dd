"""The rules for timeouts, deadlines and limits."""

from collections.abc import Iterator

from jobsctl import events
from jobsctl.lifecycle import accounting, attempts, groups
from jobsctl.lifecycle.model import Job, Outcome, Step, Task
from jobsctl.status import Status


def due(job: Job, task: Task) -> Iterator[tuple[float, events.TimerEvent]]:
    """Each event that will happen unless the state changes first, and when."""
    if task.keep_until is not None:
        yield task.keep_until, events.DebugHoldExpired(task.index)
    if task.outcome or task.begun_at is None:
        return
    if not task.attempts and (timeout := job.spec_of(task).job.wait_for_scheduling_timeout):
        yield task.begun_at + timeout, events.SchedulingTimedOut(task.index)
    if job.primaries_done_at is not None:
        delay = groups.termination_delay(job, task)
        yield job.primaries_done_at + delay, events.TerminationDelayEnded(task.index)
    if not task.missed_deadline and (deadline := job.deadline_of(task)):
        yield deadline, events.DeadlineMissed(task.index)
    # During an attempt the agents enforce the limits, as they know whether it is still running.
    billed = [node.billed_since for node in task.nodes.values() if node.billed_since is not None]
    if billed and not task.attempt:
        seconds = accounting.budget_seconds(job, task, max(billed))
        if seconds is not None:
            yield max(billed) + seconds, events.LimitReached(task.index, accounting.BUDGET)


def apply(step: Step, task: Task, event: events.TimerEvent) -> None:
    if event not in (pending for _, pending in due(step.job, task)):
        return
    match event:
        case events.DebugHoldExpired():
            task.keep_until = None
        case events.DeadlineMissed():
            task.missed_deadline = True
        case events.LimitReached():
            attempts.conclude(step, task, attempts.over_limit(event.limit))
        case events.SchedulingTimedOut():
            last = f" ({task.wait.reason})" if task.wait else ""
            reason = f"no machines within job.wait_for_scheduling_timeout{last}"
            attempts.conclude(step, task, Outcome(Status.CANCELLED, reason))
        case events.TerminationDelayEnded():
            attempts.conclude(step, task, Outcome(Status.CANCELLED, "the primary tasks are done"))
