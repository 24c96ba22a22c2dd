"""Autoscaling of a pool by its queue of jobs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

from jobsctl.controller.pools.allocation import capacity_of, load_of
from jobsctl.lifecycle.model import Job, Task
from jobsctl.providers.errors import CapacityError
from jobsctl.spec.job.pool import PoolSpec
from jobsctl.state.pools import PoolRecord

_UPSCALE_SECONDS = 10
_DOWNSCALE_SECONDS = 300


@dataclass
class Scaler:
    """The autoscaler of one pool. Its delays start again when the controller does."""

    _short_since: float | None = None
    _idle_since: dict[int, float] = field(default_factory=dict)
    _loads: dict[tuple[int, int], float] = field(default_factory=dict)  # by request and task

    def plan(
        self,
        pool: PoolRecord,
        jobs: Iterable[Job],
        workers: list[int],
        busy: Collection[int],
        now: float,
    ) -> tuple[int, list[int]]:
        """Return how many workers to add, and which to retire."""
        if pool.min_workers == pool.max_workers:
            return pool.max_workers - len(workers), []
        section = pool.spec.pool or PoolSpec()
        load, waiting = self._demand(pool, jobs)
        in_use = sum(worker in busy for worker in workers)
        wanted = max(math.ceil(round(load, 6)), in_use + bool(waiting), pool.min_workers)
        wanted = min(wanted, pool.max_workers)

        self._idle_since = {w: self._idle_since.get(w, now) for w in workers if w not in busy}
        timeout = _or(section.downscale_delay_seconds, _DOWNSCALE_SECONDS)
        idle = [w for w in reversed(workers) if now - self._idle_since.get(w, math.inf) >= timeout]
        surplus = idle[: max(0, len(workers) - wanted)]

        # With no busy worker, a queue below the threshold would never get shorter.
        threshold = _or(section.queue_length_threshold, 1) if in_use else 1
        is_short = wanted > len(workers) and waiting >= threshold
        self._short_since = _or(self._short_since, now) if is_short else None
        delay = _or(section.upscale_delay_seconds, _UPSCALE_SECONDS) if workers else 0
        if self._short_since is not None and now - self._short_since >= delay:
            return wanted - len(workers), []
        return pool.min_workers - len(workers), surplus

    def _demand(self, pool: PoolRecord, jobs: Iterable[Job]) -> tuple[float, int]:
        """How many workers the runnable jobs would fill, and how many of the jobs wait."""
        known, self._loads = self._loads, {}
        load, waiting, seen = 0.0, 0, Counter[int]()
        for job in jobs:
            task = current_task(job)
            if not task or job.awaits_jobs:
                continue
            seen[job.request.id] += 1
            if job.is_throttled and seen[job.request.id] > (job.request.max_parallel or math.inf):
                continue
            key = job.request.id, task.index
            if key not in self._loads:
                self._loads[key] = known[key] if key in known else _load(pool, job, task)
            load += self._loads[key]
            waiting += bool(self._loads[key] and (job.is_throttled or job.missing_nodes(task)))
        return load, waiting


def current_task(job: Job) -> Task | None:
    return next((task for task in job.tasks if not task.outcome), None)


def _load(pool: PoolRecord, job: Job, task: Task) -> float:
    """How many workers the task fills, or 0 if it fits on none."""
    spec = job.spec_of(task)
    for candidate, accelerator in product(spec.candidates, pool.accelerators):
        with suppress(CapacityError):
            load = load_of(capacity_of(pool.spec, accelerator), candidate)
            return load if spec.num_nodes == 1 else spec.num_nodes
    return 0


def _or(value: float | None, default: float) -> float:
    return default if value is None else value
