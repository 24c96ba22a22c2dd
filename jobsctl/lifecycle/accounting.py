"""A task's cost, its saved and unsaved work, and the time left until its limits."""

from collections.abc import Iterable
from dataclasses import replace

from jobsctl.lifecycle.model import Cost, Job, Node, Task

BUDGET = "job.budget"
_HOUR = 3600


def cost_at(task: Task, now: float) -> Cost:
    """What the task has cost by this time, including the machines that still run."""
    return _with_nodes(task.cost, task.nodes.values(), now)


def stop_billing(task: Task, node: Node, now: float) -> None:
    task.cost = _with_nodes(task.cost, [node], now)
    node.billed_since = None


def nearest_limit(job: Job, task: Task, now: float) -> tuple[str, float] | None:
    """The limit that the task will reach first on the machines that it has, and in how long."""
    limits, found = job.spec_of(task).job, []
    if limits.max_duration:
        used = task.running_seconds + (now - task.attempt.started_at if task.attempt else 0)
        found.append(("job.max_duration", limits.max_duration - used))
    if (seconds := budget_seconds(job, task, now)) is not None:
        found.append((BUDGET, seconds))
    for candidate in job.spec_of(task).candidates:
        # With `wait_for: none`, a machine stops after its minutes, whether it is busy or not.
        if task.attempt and candidate.autostop and candidate.autostop.wait_for == "none":
            left = candidate.autostop.idle_minutes * 60 - (now - task.attempt.started_at)
            found.append(("resources.autostop", left))
    return min(found, key=lambda limit: limit[1], default=None)


def budget_seconds(job: Job, task: Task, now: float) -> float | None:
    """How long the budget lasts on the task's present machines, or None if for ever."""
    if not (budget := job.spec_of(task).job.budget):
        return None
    if (left := budget - cost_at(task, now).dollars) <= 0:
        return 0
    billed = (node for node in task.nodes.values() if node.billed_since is not None)
    rate = sum(node.offer.price or 0 for node in billed) / _HOUR
    return left / rate if rate else None


def begin_work(task: Task, attempt: int, now: float) -> None:
    """Record that an attempt began `run`. What the one before had not saved is lost."""
    progress = task.progress
    restart = progress.restart_seconds if progress.asked_at is None else now - progress.asked_at
    task.progress = replace(
        progress,
        attempt=attempt,
        longest_unsaved=max(progress.longest_unsaved, unsaved_work(task, now)),
        lost=progress.lost + unsaved_work(task, now),
        unsaved_from=now,
        unsaved_until=None,
        asked_at=None,
        restart_seconds=restart,
    )


def end_work(task: Task, attempt: int, now: float) -> None:
    if task.progress.attempt == attempt:
        task.progress = replace(task.progress, unsaved_until=now)


def save_work(task: Task, attempt: int, now: float) -> None:
    """Record that the attempt's work up to this time is in a checkpoint."""
    progress = task.progress
    if progress.attempt == attempt:
        work = unsaved_work(task, now)
        task.progress = replace(
            progress,
            saved=progress.saved + work,
            has_saved=True,
            longest_unsaved=max(progress.longest_unsaved, work),
            unsaved_from=progress.unsaved_from + work,
        )


def unsaved_work(task: Task, now: float) -> float:
    """The seconds of `run` since the latest checkpoint."""
    until = task.progress.unsaved_until
    return max(0, (now if until is None else min(now, until)) - task.progress.unsaved_from)


def _with_nodes(cost: Cost, nodes: Iterable[Node], now: float) -> Cost:
    for node in nodes:
        if node.billed_since is not None:
            offer, hours = node.offer, max(0, now - node.billed_since) / _HOUR
            cost = Cost(
                cost.dollars + (offer.price or 0) * hours,
                cost.on_demand + (offer.on_demand_price or offer.price or 0) * hours,
                cost.complete and offer.price is not None,
            )
    return cost
