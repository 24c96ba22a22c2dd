"""Removes old output and events, and rotates the controller's own log."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from jobsctl.aio.tasks import every
from jobsctl.controller.components import Components
from jobsctl.errors import InvalidInputError
from jobsctl.state import retention as queries

_HOUR = 3600
_MAX_LOG = 32 << 20


@dataclass(frozen=True)
class Retention:
    """The background task that enforces the retention periods in `jobs.controller`."""

    components: Components

    async def run(self) -> None:
        await every(_HOUR / 4, self.expire)

    async def expire(self) -> None:
        await asyncio.to_thread(self._rotate_own_log)
        config = self.components.config().jobs.controller
        await self._expire("logs", config.task_logs_gc_retention_hours, self._drop_logs)
        await self._expire("events", config.controller_logs_gc_retention_hours, self._drop_events)

    async def check_logs_kept(self, job_id: int) -> None:
        """Raise an error for the user if the job's output has expired."""
        if ended_at := (await self.components.registry.get(job_id)).ended_at:
            until = await self.components.database.read_in_order(queries.expired_until, "logs")
            if ended_at <= until:
                raise InvalidInputError(
                    f"The output of job {job_id} was removed, as it is older than"
                    " `jobs.controller.task_logs_gc_retention_hours`."
                )

    async def _expire(
        self, what: str, hours: int, drop: Callable[[list[int]], Awaitable[None]]
    ) -> None:
        database = self.components.database
        # A job that has ended but is not finalized may still write logs and events.
        active = self.components.registry.active.values()
        unfinalized = [job.ended_at - 1 for job in active if job.ended_at]
        ended_by = min([self.components.clock.now() - hours * _HOUR, *unfinalized])
        while hours >= 0 and (
            ends := await database.read_in_order(queries.next_to_expire, what, ended_by)
        ):
            await drop(list(ends))
            await database.write(queries.mark_expired, what, max(ends.values()))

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
