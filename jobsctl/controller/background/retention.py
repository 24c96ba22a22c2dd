"""Removes old output and events, and rotates the controller's own log."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from jobsctl.controller.components import Components
from jobsctl.controller.disk_reserve import DiskReserve
from jobsctl.errors import InvalidInputError
from jobsctl.state import retention as queries

RETENTION_SECONDS = 900
_HOUR = 3600
_FINALIZE_SECONDS = 60
_MAX_LOG = 32 << 20


@dataclass(frozen=True)
class Retention:
    """The background task that enforces the retention periods in `jobs.controller`."""

    components: Components

    async def expire(self) -> None:
        await asyncio.to_thread(self._rotate_own_log)
        await asyncio.to_thread(DiskReserve(self.components.home.reserve).fill)
        config = self.components.config().jobs.controller
        await self._expire("logs", config.task_logs_gc_retention_hours, self._drop_logs)
        await self._expire("events", config.controller_logs_gc_retention_hours, self._drop_events)
        await self._keep_logs_within(config.max_total_log_size * 2**30)

    async def check_logs_kept(self, job_id: int) -> None:
        """Raise an error for the user if the job's output has expired."""
        if ended_at := (await self.components.registry.get(job_id)).ended_at:
            until = await self.components.database.read_in_order(queries.expired_until, "logs")
            if ended_at <= until:
                raise InvalidInputError(
                    f"The output of job {job_id} was removed, as it is older than"
                    " `jobs.controller.task_logs_gc_retention_hours`, or was the oldest when all"
                    " output exceeded `jobs.controller.max_total_log_size`."
                )

    async def _expire(
        self, what: str, hours: int, drop: Callable[[list[int]], Awaitable[None]]
    ) -> None:
        database = self.components.database
        ended_by = min(self.components.clock.now() - hours * _HOUR, self._all_written_by())
        while hours >= 0 and (
            ends := await database.read_in_order(queries.next_to_expire, what, ended_by)
        ):
            await drop(list(ends))
            await database.write(queries.mark_expired, what, max(ends.values()))

    async def _keep_logs_within(self, limit: float) -> None:
        """Drop the output of the jobs that ended first, until the rest fits."""
        database, logs = self.components.database, self.components.logs
        sizes = await asyncio.to_thread(logs.sizes)
        excess, ended_by = sum(sizes.values()) - limit, self._all_written_by()
        while excess > 0 and (
            ends := await database.read_in_order(queries.next_to_expire, "logs", ended_by)
        ):
            for end, job_ids in groupby(sorted(ends, key=ends.__getitem__), ends.__getitem__):
                until = end
                for job_id in job_ids:
                    await logs.forget(job_id)
                    excess -= sizes.get(job_id, 0)
                if excess <= 0:
                    break
            await database.write(queries.mark_expired, "logs", until)

    def _all_written_by(self) -> float:
        """The time by which jobs must have ended to be done writing logs and events.

        One whose machine cannot be removed is never finalized, so it counts only briefly.
        """
        now, active = self.components.clock.now(), self.components.registry.active.values()
        ends = (job.ended_at for job in active if job.ended_at)
        return min((end - 1 for end in ends if now - end < _FINALIZE_SECONDS), default=now)

    async def _drop_logs(self, job_ids: list[int]) -> None:
        for job_id in job_ids:
            await self.components.logs.forget(job_id)

    async def _drop_events(self, job_ids: list[int]) -> None:
        await self.components.database.write(queries.drop_events, job_ids)

    def _rotate_own_log(self) -> None:
        """Copy and truncate the log. It is this process's standard error, so it cannot move."""
        path = self.components.home.controller_log
        with suppress(FileNotFoundError):
            if path.stat().st_size > _MAX_LOG:
                shutil.copyfile(path, f"{path}.1")
                os.truncate(path, 0)
