"""The steps that the other rules take with an attempt and its nodes."""

import math
from collections.abc import Iterable
from dataclasses import replace

from jobsctl.events import AttemptEnded, AttemptStarted
from jobsctl.lifecycle import accounting
from jobsctl.lifecycle.model import Assignment, Attempt, Node, NodePhase, Task
from jobsctl.lifecycle.step import Step
from jobsctl.machines import Cause
from jobsctl.protocol.messages import DesiredState

STOP_GRACE = 30.0
SAVE_GRACE = 120.0


def start_if_ready(step: Step, task: Task, nodes: list[Node]) -> Attempt | None:
    addresses = tuple(node.address for node in nodes if node.address and not node.assignment)
    if len(addresses) < step.job.spec_of(task).num_nodes:
        return None
    task.attempts += 1
    offer = nodes[0].offer
    task.refusals, task.asked, task.wait = (), (), None
    task.place = task.place if task.attempt else offer.place
    for node in nodes:
        node.assignment = Assignment(task.attempts, DesiredState.PREPARE)
    step.job.started_at = step.job.started_at or step.now
    step.events.append(AttemptStarted(task.index, task.attempts, offer, len(nodes)))
    return Attempt(task.attempts, offer, step.now, addresses)


def halt(step: Step, task: Task, attempt: Attempt, desired: DesiredState, grace: float) -> None:
    for node in task.nodes.values():
        if (
            node.assignment
            and node.assignment.attempt == attempt.number
            and node.assignment.stop_by is None
        ):
            node.assignment = replace(node.assignment, desired=desired, stop_by=step.now + grace)


def stop_all(step: Step, task: Task) -> None:
    """Also those of an earlier attempt, which may have been given longer."""
    for node in task.nodes.values():
        if (assignment := node.assignment) and (
            assignment.stop_by or math.inf
        ) > step.now + STOP_GRACE:
            node.assignment = replace(
                assignment, desired=DesiredState.STOP, stop_by=step.now + STOP_GRACE
            )


def end(step: Step, task: Task, attempt: Attempt, cause: Cause, reason: str) -> None:
    if attempt is task.attempt:
        # Its nodes know better, if it ended while the controller was away.
        reported = max((r.at for r in attempt.results.values() if r.at), default=step.now)
        task.running_seconds += max(0, min(reported, step.now) - attempt.started_at)
        accounting.end_work(task, attempt.number, step.now)
        task.attempt = None
    step.events.append(AttemptEnded(task.index, attempt.number, cause, reason))


def dismiss(nodes: Iterable[Node]) -> None:
    for node in nodes:
        node.phase = NodePhase.DRAINING
