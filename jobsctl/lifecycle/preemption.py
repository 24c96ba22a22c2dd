"""The rules for a preemption notice, and for any other loss of a node.

A notice arrives from the node's agent (`AgentSession`) or its provider (`NodeMonitor`).
"""

from jobsctl.lifecycle import attempt_ops, attempts, migration
from jobsctl.lifecycle.model import Node, NodePhase, Step, Task
from jobsctl.protocol.messages import DesiredState


def handle_notice(step: Step, task: Task, node: Node, reason: str, seconds: float) -> None:
    """Drain a node that is being preempted, and give every rank `seconds` to save and stop."""
    lose_node(step, task, node, reason, DesiredState.INTERRUPT, seconds)


def lose_node(
    step: Step,
    task: Task,
    node: Node,
    reason: str,
    desired: DesiredState = DesiredState.STOP,
    grace: float = attempt_ops.STOP_GRACE,
) -> None:
    """Drain a node that the task can no longer use, and interrupt the attempt that needs it."""
    if node.phase is NodePhase.STANDBY:
        migration.abort(step, task, reason)
    elif node.phase is NodePhase.ACTIVE:
        node.phase = NodePhase.DRAINING
        result = task.attempt.results.get(node.rank) if task.attempt else None
        if task.attempt and result and not result.run_ended:  # or the others needed its daemons
            task.attempt.loss = reason  # it matters only if the attempt turns out to fail
        elif task.attempt:
            attempts.interrupt(step, task, task.attempt, reason, desired, grace)
