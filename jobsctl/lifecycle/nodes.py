"""Rules for news of a node, from its agent or its provider."""

from dataclasses import replace

from jobsctl.events import (
    AttemptRunning,
    GracePeriodExceeded,
    NodeAtRisk,
    NodeConnected,
    NodeEvent,
    NodeLost,
    NodeNotReady,
    NodeRemoved,
    NodeReported,
    PreemptionNoticed,
    describe_end,
)
from jobsctl.lifecycle import accounting, attempt_ops, attempts, migration
from jobsctl.lifecycle.model import Node, NodePhase, Task
from jobsctl.lifecycle.provisioning import note_refusals
from jobsctl.lifecycle.step import Step
from jobsctl.protocol.messages import DesiredState, EndReason, Stage, StatusReport

_KILLED = 137


def apply(step: Step, task: Task, event: NodeEvent) -> None:
    node = task.nodes.get(event.node)
    if node is None:
        return
    match event:
        case NodeNotReady():
            node.status_message = event.reason
        case NodeRemoved() if node.phase is NodePhase.TERMINATING:
            accounting.stop_billing(task, node, step.now)
            del task.nodes[event.node]
        case NodeReported():
            _take_report(step, task, node, event.report)
        case _ if node.phase is NodePhase.TERMINATING:
            pass
        case NodeConnected():
            _connect(step, task, node, event)
        case NodeAtRisk():
            node.at_risk = True
        case PreemptionNoticed():
            _lose(step, task, node, event.reason, DesiredState.INTERRUPT, event.seconds)
        case NodeLost():
            _take_loss(step, task, node, event)
        case GracePeriodExceeded() if node.assignment and node.assignment.stop_by is not None:
            _lose(step, task, node, "a node did not answer the order to stop")
            node.phase = NodePhase.TERMINATING


def _connect(step: Step, task: Task, node: Node, event: NodeConnected) -> None:
    may_be_set_up = task.attempts and node.incarnation and step.job.spec_of(task).setup
    if (node.assignment or may_be_set_up) and node.incarnation != event.incarnation:
        _lose(step, task, node, "the machine restarted")
        node.assignment = None
    else:
        node.address, node.incarnation, node.status_message = event.address, event.incarnation, None


def _take_report(step: Step, task: Task, node: Node, report: StatusReport) -> None:
    if not node.assignment or node.assignment.attempt != report.attempt:
        return
    if (
        report.stage is Stage.RUN
        and node.assignment.desired is DesiredState.RUN
        and task.progress.attempt < report.attempt
    ):
        accounting.begin_work(task, report.attempt, step.now)
        step.events.append(AttemptRunning(task.index, report.attempt, report.restored))
    if report.end_reason is None:
        node.assignment = replace(
            node.assignment, stage=report.stage, silent=report.silent, run_ended=report.run_ended
        )
        return
    if (
        report.end_reason is EndReason.INTERRUPTED
        and node.assignment.desired is not DesiredState.INTERRUPT
    ):
        _lose(
            step,
            task,
            node,
            "the machine was taken back",
            DesiredState.INTERRUPT,
            attempt_ops.SAVE_GRACE,
        )
    elif node.phase is NodePhase.STANDBY:
        task.may_move = False  # it would only fail in the same way again
        migration.call_off(step, task, describe_end(report))
    elif task.attempt and task.attempt.number == report.attempt:
        task.attempt.results[node.rank] = report
    attempts.note_exit(task, report)
    node.assignment = None
    node.is_spent = bool(step.job.spec_of(task).setup) and not report.is_reusable


def _take_loss(step: Step, task: Task, node: Node, event: NodeLost) -> None:
    if event.refusal:
        note_refusals(task, event.refusal)
    if event.refusal and node.phase is NodePhase.ACTIVE and not task.attempt:
        attempt_ops.dismiss(task.active_nodes)
    elif event.jobs_fault and node.assignment and node.phase is NodePhase.ACTIVE:
        assignment = node.assignment
        report = StatusReport(
            assignment.attempt, assignment.stage, EndReason.EXITED, _KILLED, event.reason
        )
        _take_report(step, task, node, report)
    else:
        _lose(step, task, node, event.reason)
    node.phase, node.status_message = NodePhase.TERMINATING, None
    if event.stopped:
        node.assignment = None
        accounting.stop_billing(task, node, step.now)


def _lose(
    step: Step,
    task: Task,
    node: Node,
    reason: str,
    desired: DesiredState = DesiredState.STOP,
    grace: float = attempt_ops.STOP_GRACE,
) -> None:
    if node.phase is NodePhase.STANDBY:
        migration.call_off(step, task, reason)
    elif node.phase is NodePhase.ACTIVE:
        node.phase = NodePhase.DRAINING
        result = task.attempt.results.get(node.rank) if task.attempt else None
        if task.attempt and result and not result.run_ended:  # or the others needed its daemons
            task.attempt.loss = reason  # it matters only if the attempt turns out to fail
        elif task.attempt:
            attempts.interrupt(step, task, task.attempt, reason, desired, grace)
