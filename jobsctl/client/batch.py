"""The shape of one submission: a single job, a sweep, or the workers of a pool."""

import itertools
import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field

from jobsctl.errors import InvalidInputError
from jobsctl.views import MAX_SWEEP_SIZE


@dataclass(frozen=True)
class Batch:
    """How many jobs a submission creates, and when and where they may start."""

    num_jobs: int = 1  # for each point of the grid
    grid: Mapping[str, Sequence[object]] = field(default_factory=dict)
    max_parallel: int | None = None
    depends_on: Sequence[int] = ()
    pool: str | None = None  # the pool to run on
    worker_of: str | None = None  # the pool whose workers it describes, instead of jobs
    workers: int | None = None

    @property
    def size(self) -> int:
        return self.num_jobs * math.prod(map(len, self.grid.values()))

    def variants(self) -> list[dict[str, str]]:
        """Return the swept variables of each job."""
        for name, values in self.grid.items():
            if isinstance(values, str) or not isinstance(values, Sized) or None in values:
                raise InvalidInputError(f"The sweep's {name} takes a list of values.")
        if not 1 <= self.size <= MAX_SWEEP_SIZE:
            raise InvalidInputError(f"A sweep has 1 to {MAX_SWEEP_SIZE:,} jobs, not {self.size:,}.")
        points = itertools.product(*self.grid.values(), range(self.num_jobs))
        return [dict(zip(self.grid, map(str, point), strict=False)) for point in points]
