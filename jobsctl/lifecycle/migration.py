"""The rules for moving a healthy task to other machines. It runs until those are ready."""

from jobsctl.lifecycle import attempt_ops
from jobsctl.lifecycle.model import NodePhase, Step, Task
from jobsctl.machines import Cause
from jobsctl.protocol.messages import DesiredState, Stage


def may_begin(task: Task) -> bool:
    """Whether a move may begin. A task that has never saved would lose all its work."""
    running = task.attempt and task.progress.attempt == task.attempt.number
    if not (running and task.may_move and task.progress.has_saved) or is_in_progress(task):
        return False
    assignments = (node.assignment for node in task.active_nodes)
    return all(each and each.desired is DesiredState.RUN for each in assignments)


def is_in_progress(task: Task) -> bool:
    return bool(task.launch or task.nodes_with(NodePhase.STANDBY))


def evaluate(step: Step, task: Task) -> None:
    """Start the next attempt on the standby nodes, and switch to it once they are ready."""
    attempt, standby = task.attempt, task.nodes_with(NodePhase.STANDBY)
    if not attempt or not standby:
        return
    task.successor = task.successor or attempt_ops.start_if_ready(step, task, standby)
    is_ready = all(node.assignment and node.assignment.stage is Stage.READY for node in standby)
    if is_ready and not attempt.results:
        attempt_ops.halt(step, task, attempt, DesiredState.SAVE, attempt_ops.SAVE_GRACE)
        attempt_ops.end(step, task, attempt, Cause.MOVED, f"moved to {standby[0].offer.place}")
        promote_standby(task)


def promote_standby(task: Task) -> None:
    attempt_ops.drain(task.active_nodes)
    for node in task.nodes_with(NodePhase.STANDBY):
        node.phase = NodePhase.ACTIVE
    task.attempt, task.successor = task.successor, None
    if task.attempt:
        task.place = task.attempt.offer.place


def abort(step: Step, task: Task, reason: str) -> None:
    if successor := task.successor:
        attempt_ops.halt(step, task, successor, DesiredState.STOP, attempt_ops.STOP_GRACE)
        attempt_ops.end(step, task, successor, Cause.CANCELLED, f"the move was aborted: {reason}")
    attempt_ops.drain(task.nodes_with(NodePhase.STANDBY))
    task.successor = None
