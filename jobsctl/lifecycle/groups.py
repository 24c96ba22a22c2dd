"""The rules for job groups: tasks that start together, and end with the primary tasks."""

from jobsctl.lifecycle.model import Job, Task


def primaries(job: Job) -> list[Task]:
    """The tasks that decide how the job ends."""
    names = job.request.spec.primary_tasks
    return [task for task in job.tasks if job.name_of(task) in names] if names else job.tasks


def is_assembled(job: Job) -> bool:
    """Whether every task has had its machines. From then on each recovers by itself."""
    return not job.is_group or all(task.attempts or task.outcome for task in job.tasks)


def assembling(job: Job) -> int | None:
    """The job's id, while it is a job group that still waits for some of its machines."""
    return None if is_assembled(job) else job.id


def hosts(job: Job) -> tuple[tuple[str, str], ...]:
    """Each node's host name, as SkyPilot forms it, and its address."""
    if not job.is_group or job.request.spec.inter_connection is False:
        return ()
    return tuple(
        (f"{job.name_of(task)}-{node.rank}.{job.name}", node.address)
        for task in job.tasks
        for node in task.active_nodes
        if node.address
    )


def termination_delay(job: Job, task: Task) -> float:
    delay = job.request.spec.termination_delay
    if isinstance(delay, dict):
        return delay.get(job.name_of(task), delay.get("default", 0))
    return delay or 0
