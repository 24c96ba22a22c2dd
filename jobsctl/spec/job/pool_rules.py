"""What becomes of a file that describes a pool, and of a job that is sent to one."""

from typing import Any

from jobsctl.errors import InvalidInputError
from jobsctl.pool_views import check_pool_name
from jobsctl.spec.job.infra import PLACE_KEYS
from jobsctl.spec.job.job import JobSpec
from jobsctl.spec.job.mounts import Storage
from jobsctl.spec.job.pool import PoolSpec
from jobsctl.spec.job.resources import Candidate
from jobsctl.spec.job.task import TaskSpec

POOL = "pool"  # the provider whose machines are slots on workers, and whose regions are pools
MOST_WORKERS = 10_000

_WORKERS_RUN = ": serve the pool's jobs"
_OF_WORKERS = ("setup", "file_mounts", "volumes", "volume_mounts")
_OF_JOBS = ("cpus", "memory", "accelerators", "job_recovery", "priority", "autostop")


def as_run(spec: JobSpec, pool: str | None, worker_of: str | None) -> tuple[JobSpec, list[str]]:
    """The job that a submission comes to, and remarks."""
    for name in {pool, worker_of} - {None}:
        check_pool_name(str(name))
    if any(candidate.cloud == POOL for task in spec.tasks for candidate in task.candidates):
        raise InvalidInputError("A job is sent to a pool with --pool NAME, not with `infra`.")
    if worker_of is not None:
        return _as_worker(spec, worker_of)
    if any(task.pool for task in spec.tasks):
        raise InvalidInputError("This file describes a pool. Give it to `jobsctl pool apply`.")
    return (spec, []) if pool is None else _on_pool(spec, pool)


def size_range(section: PoolSpec | None, workers: int | None) -> tuple[int, int]:
    """The least and most workers, by the file and by `--workers`."""
    if workers is not None:
        return workers, workers
    if section and max(section.workers or 0, section.max_workers or 0) > MOST_WORKERS:
        raise InvalidInputError(f"A pool has at most {MOST_WORKERS:,} workers.")
    if section and section.max_workers is not None:
        least = section.workers if section.min_workers is None else section.min_workers
        return min(least or 0, section.max_workers), section.max_workers
    if section and section.workers is not None:
        return section.workers, section.workers
    raise InvalidInputError("Say how many workers: `pool: {workers: N}` in the file, or --workers.")


def sizing_remarks(section: PoolSpec | None, workers: int | None) -> list[str]:
    least, most = size_range(section, workers)
    given = section.model_fields_set if section else set()
    if least == most:
        unused = given - {"workers", "min_workers", "max_workers"}
        return [f"`pool.{key}` has no effect on a pool of one size" for key in sorted(unused)]
    has_both = given >= {"workers", "min_workers"}
    return ["`pool.workers` gives way to `pool.min_workers`"] if has_both else []


def _as_worker(spec: JobSpec, pool: str) -> tuple[JobSpec, list[str]]:
    """The job that each of the pool's workers is, and remarks."""
    task = spec.tasks[0]
    if len(spec.tasks) > 1 or task.num_nodes > 1:
        raise InvalidInputError("A pool's file has one task, and each worker is one node.")
    if limits := sorted(task.job.model_fields_set):
        raise InvalidInputError(f"`job.{limits[0]}` belongs in a job's file, not in its pool's.")
    if any(c.autostop and c.autostop.wait_for == "none" for c in task.candidates):
        raise InvalidInputError(
            "`wait_for: none` would end workers under their jobs. Give those `job.max_duration`."
        )
    if any(isinstance(each, Storage) and not each.persistent for each in task.file_mounts.values()):
        raise InvalidInputError("A pool cannot have a bucket with `persistent: false`.")
    remarks = ["`run` has no effect in a pool's file: each job brings its own"] * bool(task.run)
    return JobSpec(**task.written() | {"name": pool, "run": _WORKERS_RUN}), remarks


def _on_pool(spec: JobSpec, pool: str) -> tuple[JobSpec, list[str]]:
    """The job without what its workers decide, and remarks that say what that was."""
    if spec.execution == "parallel":
        raise InvalidInputError("A job group cannot run on a pool.")
    if any(task.job.budget for task in spec.tasks):
        raise InvalidInputError(
            "`job.budget` cannot be kept on a pool, whose cost is its workers'."
            " Use `job.max_duration`."
        )
    place = {"cloud": POOL, "region": pool}
    unused = dict.fromkeys(key for task in spec.tasks for key in _unused_keys(task))
    remarks = [f"`{key}` has no effect on a pool: that is up to the pool's file" for key in unused]
    tasks = [_task_on_pool(task, place) for task in spec.tasks]
    return JobSpec(**spec.written() | {"tasks": tasks}), remarks


def _task_on_pool(task: TaskSpec, place: dict[str, str]) -> dict[str, Any]:
    shares = [{k: v for k, v in _keys(c).items() if k in _OF_JOBS} for c in task.candidates]
    resources = {**place, "ordered" if task.ordered else "any_of": shares}
    kept = {key: value for key, value in task.written().items() if key not in _OF_WORKERS}
    return kept | {"resources": resources}


def _unused_keys(task: TaskSpec) -> list[str]:
    return [key for key in _OF_WORKERS if getattr(task, key)] + [
        "resources.infra" if key in PLACE_KEYS else f"resources.{key}"
        for candidate in task.candidates
        for key in _keys(candidate)
        if key not in _OF_JOBS
    ]


def _keys(candidate: Candidate) -> dict[str, Any]:
    written = candidate.written()
    return {"accelerators" if key == "accelerator" else key: written[key] for key in written}
