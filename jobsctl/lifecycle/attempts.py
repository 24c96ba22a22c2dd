"""Rules for attempts: when one starts, when it may run, and whose fault its end was."""

from dataclasses import replace

from jobsctl.events import describe_end
from jobsctl.lifecycle import accounting, attempt_ops, migration
from jobsctl.lifecycle.attempt_ops import SAVE_GRACE, STOP_GRACE
from jobsctl.lifecycle.model import Attempt, NodePhase, Outcome, Rollback, Task
from jobsctl.lifecycle.step import Step
from jobsctl.machines import Cause, Setback
from jobsctl.protocol.messages import (
    DesiredState,
    EndReason,
    Stage,
    StatusReport,
    describe_rollback,
)
from jobsctl.status import Status

QUICK_FAILURE = 60.0


def settle(step: Step, task: Task) -> None:
    if task.attempt:
        _judge(step, task, task.attempt)
    if not task.outcome and task.succeeded_ranks == step.job.spec_of(task).num_nodes:
        if task.setback and task.setback.cause is Cause.LOST and task.recoveries:
            task.recoveries -= 1  # there was nothing to recover
        reason = f"attempt {task.succeeded_in} had finished before it could be stopped"
        conclude(step, task, Outcome(Status.SUCCEEDED, reason))
    if task.attempt:
        migration.settle(step, task)
    if not task.is_between_attempts:
        return
    attempt_ops.dismiss(node for node in task.active_nodes if node.is_spent)
    limit = accounting.nearest_limit(step.job, task, step.now)
    if not step.job.spec_of(task).run:
        task.outcome = Outcome(Status.SUCCEEDED)
    elif limit and limit[1] <= 0:
        conclude(step, task, over_limit(limit[0]))
    elif task.not_before is not None:
        task.attempt = attempt_ops.start_if_ready(step, task, task.active_nodes)


def note_exit(task: Task, report: StatusReport) -> None:
    """Even of an attempt that was given up: if all its ranks succeed, the work is done."""
    if _is_success(report):
        earlier = task.succeeded_ranks if task.succeeded_in == report.attempt else 0
        task.succeeded_in, task.succeeded_ranks = report.attempt, earlier + 1


def run_if_safe(task: Task) -> None:
    """`run` starts once no earlier attempt can be running, and every node has done `setup`."""
    working = [
        (n, n.assignment)
        for n in task.nodes.values()
        if n.assignment and n.phase is not NodePhase.STANDBY
    ]
    if any(assignment.desired is not DesiredState.PREPARE for _, assignment in working):
        return
    # A lone node has nobody to wait for, and so carries on even if the controller goes away.
    if len(working) == 1 or all(assignment.stage is Stage.READY for _, assignment in working):
        for node, assignment in working:
            node.assignment = replace(assignment, desired=DesiredState.RUN)


def release_nodes(task: Task) -> None:
    if task.outcome and task.keep_until is None:
        attempt_ops.dismiss(task.active_nodes)
    for node in task.nodes_with(NodePhase.DRAINING):
        if not node.assignment:
            node.phase, node.status_message = NodePhase.TERMINATING, None


def conclude(step: Step, task: Task, outcome: Outcome, cause: Cause = Cause.CANCELLED) -> None:
    if task.outcome:
        return
    task.outcome, task.wait = outcome, None
    migration.call_off(step, task, "the task has ended")
    attempt_ops.stop_all(step, task)
    if task.attempt:
        attempt_ops.end(
            step, task, task.attempt, cause, outcome.reason or "`run` exited with code 0"
        )


def interrupt(
    step: Step, task: Task, attempt: Attempt, reason: str, desired: DesiredState, grace: float
) -> None:
    attempt_ops.halt(step, task, attempt, desired, grace)
    task.recoveries += 1
    _retry(step, task, attempt, Cause.LOST, reason)
    if desired is DesiredState.INTERRUPT and (lead := step.job.spec_of(task).job.preemption_lead):
        accounting.end_work(task, attempt.number, step.now + max(0, grace - lead))


def over_limit(name: str | None) -> Outcome:
    return Outcome(Status.FAILED, f"stopped by its limit {name}")


def _judge(step: Step, task: Task, attempt: Attempt) -> None:
    working = [node.assignment for node in task.active_nodes if node.assignment]
    if working and all(assignment.silent and assignment.stop_by is None for assignment in working):
        attempt.stalled = True
    failures = {rank: r for rank, r in attempt.results.items() if not _is_success(r)}
    limit = next((r for r in failures.values() if r.end_reason is EndReason.OVER_LIMIT), None)
    if limit or attempt.stalled:
        attempt_ops.halt(step, task, attempt, DesiredState.SAVE, SAVE_GRACE)
    elif failures:
        # Ranks crash when a peer vanishes. Each peer's answer to this shows that it has not.
        attempt_ops.halt(step, task, attempt, DesiredState.STOP, STOP_GRACE)
    if len(attempt.results) < len(attempt.addresses):
        return
    if not failures:
        # A script may go on to exit 0 after one of its commands has crashed.
        crashed = ((rank, r) for rank, r in attempt.results.items() if r.detail)
        reason = next((_describe(attempt, rank, report) for rank, report in crashed), None)
        conclude(step, task, Outcome(Status.SUCCEEDED, reason), Cause.SUCCEEDED)
    elif limit:
        conclude(step, task, over_limit(limit.detail), Cause.FAILED)
    elif attempt.loss:
        interrupt(step, task, attempt, attempt.loss, DesiredState.STOP, STOP_GRACE)
    elif attempt.stalled:
        _fail(
            step,
            task,
            attempt,
            {r: replace(f, end_reason=EndReason.STALLED) for r, f in failures.items()},
        )
    else:
        own = {rank: r for rank, r in failures.items() if r.end_reason is not EndReason.STOPPED}
        _fail(step, task, attempt, own or failures)


def _is_success(report: StatusReport) -> bool:
    return (report.end_reason, report.stage, report.exit_code) == (EndReason.EXITED, Stage.RUN, 0)


def _fail(step: Step, task: Task, attempt: Attempt, failures: dict[int, StatusReport]) -> None:
    rank, first = next(iter(failures.items()))
    reason = _describe(attempt, rank, first)
    spec = step.job.spec_of(task)
    exits = (
        r
        for r in failures.values()
        if r.end_reason is EndReason.EXITED and r.stage is not Stage.FILES
    )
    if not any(report.exit_code in spec.recovery.recover_on_exit_codes for report in exits):
        if _roll_back(step, task, attempt, first, reason):
            return
        task.rollback = None
        if task.restarts_on_errors >= spec.recovery.max_restarts_on_errors:
            status = Status.FAILED if first.stage is Stage.RUN else Status.FAILED_SETUP
            conclude(step, task, Outcome(status, reason), Cause.FAILED)
            if spec.job.keep_on_failure:
                task.keep_until = step.now + spec.job.keep_on_failure
            return
        task.restarts_on_errors += 1
    for node in task.active_nodes:
        node.failures += node.rank in failures
        if node.failures > 1:  # the machine itself may be at fault
            node.phase = NodePhase.DRAINING
    _retry(step, task, attempt, Cause.FAILED, reason)


def _describe(attempt: Attempt, rank: int, report: StatusReport) -> str:
    return describe_end(report) + (f" on rank {rank}" if len(attempt.addresses) > 1 else "")


def _roll_back(
    step: Step, task: Task, attempt: Attempt, failure: StatusReport, reason: str
) -> bool:
    """Try the checkpoint before, at no cost to the job, if the restored one may be at fault."""
    fallbacks = {
        report.fallback for report in attempt.results.values() if report.stage is Stage.RUN
    }
    older, suspect = failure.fallback, failure.restored
    if (
        older is None
        or not suspect
        or fallbacks != {older}
        or failure.end_reason is not EndReason.EXITED
    ):
        return False
    if not older and not any(report.lacked_file for report in attempt.results.values()):
        return False  # starting over takes a sign that the first checkpoint was half-written
    if task.rollback and task.rollback.passes_over(suspect):
        return False  # whatever a node says, the checkpoints that are kept bound the tries
    task.rollback = Rollback(
        older, max(suspect, task.rollback.newest_suspect if task.rollback else 0)
    )
    reason += f" soon after it began with checkpoint {suspect}; {describe_rollback(older)}"
    setback = task.setback
    _retry(step, task, attempt, Cause.FAILED, reason)
    task.setback, task.not_before = setback, step.now
    return True


def _retry(step: Step, task: Task, attempt: Attempt, cause: Cause, reason: str) -> None:
    attempt_ops.end(step, task, attempt, cause, reason)
    failures = losses = 0
    if step.now - attempt.started_at < QUICK_FAILURE:
        if cause is Cause.FAILED:
            failures = 1 + (task.setback.quick_failures if task.setback else 0)
        else:
            losses = 1 + (task.setback.quick_losses if task.setback else 0)
    task.setback = Setback(cause, attempt.offer, step.now, failures, losses)
    task.not_before = None
    if migration.is_under_way(task):
        migration.hand_over(task)
        task.not_before = step.now
