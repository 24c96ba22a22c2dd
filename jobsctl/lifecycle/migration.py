"""Rules for moving a healthy task by choice. It works on until its new machines are ready."""

from jobsctl.lifecycle import attempt_ops
from jobsctl.lifecycle.model import NodePhase, Task
from jobsctl.lifecycle.step import Step
from jobsctl.machines import Cause
from jobsctl.protocol.messages import DesiredState, Stage


def may_begin(task: Task) -> bool:
    """A task that has never saved would lose all its work, so it is never moved."""
    running = task.attempt and task.progress.attempt == task.attempt.number
    if not (running and task.may_move and task.progress.has_saved) or is_under_way(task):
        return False
    return all(
        node.assignment and node.assignment.desired is DesiredState.RUN
        for node in task.active_nodes
    )


def is_under_way(task: Task) -> bool:
    return bool(task.launch or task.nodes_with(NodePhase.STANDBY))


def settle(step: Step, task: Task) -> None:
    attempt, standby = task.attempt, task.nodes_with(NodePhase.STANDBY)
    if not attempt or not standby:
        return
    task.successor = task.successor or attempt_ops.start_if_ready(step, task, standby)
    is_ready = all(node.assignment and node.assignment.stage is Stage.READY for node in standby)
    if is_ready and not attempt.results:
        attempt_ops.halt(step, task, attempt, DesiredState.SAVE, attempt_ops.SAVE_GRACE)
        attempt_ops.end(step, task, attempt, Cause.MOVED, f"moved to {standby[0].offer.place}")
        hand_over(task)


def hand_over(task: Task) -> None:
    attempt_ops.dismiss(task.active_nodes)
    for node in task.nodes_with(NodePhase.STANDBY):
        node.phase = NodePhase.ACTIVE
    task.attempt, task.successor = task.successor, None
    if task.attempt:
        task.place = task.attempt.offer.place


def call_off(step: Step, task: Task, reason: str) -> None:
    if successor := task.successor:
        attempt_ops.halt(step, task, successor, DesiredState.STOP, attempt_ops.STOP_GRACE)
        attempt_ops.end(
            step, task, successor, Cause.CANCELLED, f"the move was called off: {reason}"
        )
    attempt_ops.dismiss(task.nodes_with(NodePhase.STANDBY))
    task.successor = None
