"""Rules for news of a node, from its agent or its provider."""

from dataclasses import replace

from jobsctl.events import (
    AttemptRunning,
    NodeAtRisk,
    NodeConnected,
    NodeDelayed,
    NodeEvent,
    NodeLost,
    NodeNoticed,
    NodeOverdue,
    NodeRemoved,
    NodeReported,
    describe_ending,
)
from jobsctl.lifecycle import accounting, attempt_ops, attempts, migration
from jobsctl.lifecycle.model import Fate, Node, Task
from jobsctl.lifecycle.provisioning import note_refusals
from jobsctl.lifecycle.step import Step
from jobsctl.protocol.messages import Ending, Goal, Report, Stage

_KILLED = 137


def apply(step: Step, task: Task, event: NodeEvent) -> None:
    node = task.nodes.get(event.node)
    if node is None:
        return
    match event:
        case NodeDelayed():
            node.trouble = event.reason
        case NodeRemoved() if node.fate is Fate.REMOVING:
            accounting.stop_billing(task, node, step.now)
            del task.nodes[event.node]
        case NodeReported():
            _take_report(step, task, node, event.report)
        case _ if node.fate is Fate.REMOVING:
            pass
        case NodeConnected():
            _connect(step, task, node, event)
        case NodeAtRisk():
            node.at_risk = True
        case NodeNoticed():
            _lose(step, task, node, event.reason, Goal.INTERRUPT, event.seconds)
        case NodeLost():
            _take_loss(step, task, node, event)
        case NodeOverdue() if node.work and node.work.stop_by is not None:
            _lose(step, task, node, "a node did not answer the order to stop")
            node.fate = Fate.REMOVING


def _connect(step: Step, task: Task, node: Node, event: NodeConnected) -> None:
    may_be_set_up = task.attempts and node.incarnation and step.job.spec_of(task).setup
    if (node.work or may_be_set_up) and node.incarnation != event.incarnation:
        _lose(step, task, node, "the machine restarted")
        node.work = None
    else:
        node.address, node.incarnation, node.trouble = event.address, event.incarnation, None


def _take_report(step: Step, task: Task, node: Node, report: Report) -> None:
    if not node.work or node.work.attempt != report.attempt:
        return
    if (
        report.stage is Stage.RUN
        and node.work.goal is Goal.RUN
        and task.progress.attempt < report.attempt
    ):
        accounting.begin_work(task, report.attempt, step.now)
        step.events.append(AttemptRunning(task.index, report.attempt, report.restored))
    if report.ending is None:
        node.work = replace(
            node.work, stage=report.stage, silent=report.silent, run_ended=report.run_ended
        )
        return
    if report.ending is Ending.INTERRUPTED and node.work.goal is not Goal.INTERRUPT:
        _lose(
            step, task, node, "the machine was taken back", Goal.INTERRUPT, attempt_ops.SAVE_GRACE
        )
    elif node.fate is Fate.STANDBY:
        task.may_move = False  # it would only fail in the same way again
        migration.call_off(step, task, describe_ending(report))
    elif task.attempt and task.attempt.number == report.attempt:
        task.attempt.results[node.rank] = report
    attempts.note_exit(task, report)
    node.work = None
    node.is_spent = bool(step.job.spec_of(task).setup) and not report.is_reusable


def _take_loss(step: Step, task: Task, node: Node, event: NodeLost) -> None:
    if event.refusal:
        note_refusals(task, event.refusal)
    if event.refusal and node.fate is Fate.KEPT and not task.attempt:
        attempt_ops.dismiss(task.crew)
    elif event.jobs_fault and node.work and node.fate is Fate.KEPT:
        work = node.work
        report = Report(work.attempt, work.stage, Ending.EXITED, _KILLED, event.reason)
        _take_report(step, task, node, report)
    else:
        _lose(step, task, node, event.reason)
    node.fate, node.trouble = Fate.REMOVING, None
    if event.stopped:
        node.work = None
        accounting.stop_billing(task, node, step.now)


def _lose(
    step: Step,
    task: Task,
    node: Node,
    reason: str,
    goal: Goal = Goal.STOP,
    grace: float = attempt_ops.STOP_GRACE,
) -> None:
    if node.fate is Fate.STANDBY:
        migration.call_off(step, task, reason)
    elif node.fate is Fate.KEPT:
        node.fate = Fate.LEAVING
        result = task.attempt.results.get(node.rank) if task.attempt else None
        if task.attempt and result and not result.run_ended:  # or the others needed its daemons
            task.attempt.loss = reason  # it matters only if the attempt turns out to fail
        elif task.attempt:
            attempts.interrupt(step, task, task.attempt, reason, goal, grace)
