"""Removes old output and events, and keeps the controller's own log short."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from jobsctl.aio.tasks import every
from jobsctl.controller.components import Components
from jobsctl.errors import InvalidInputError
from jobsctl.state import retention as queries

_HOUR = 3600
_LARGEST_LOG = 32 << 20


@dataclass(frozen=True)
class Retention:
    components: Components

    async def run(self) -> None:
        await every(_HOUR / 4, self.expire)

    async def expire(self) -> None:
        await asyncio.to_thread(self._rotate_own_log)
        config = self.components.providers.context.config().jobs.controller
        await self._expire("logs", config.task_logs_gc_retention_hours, self._drop_logs)
        await self._expire("events", config.controller_logs_gc_retention_hours, self._drop_events)

    async def check_logs_kept(self, job_id: int) -> None:
        registry = self.components.registry
        if ended_at := (await registry.get(job_id)).ended_at:
            until = await registry.store.database.read(partial(queries.expired_until, what="logs"))
            if ended_at <= until:
                raise InvalidInputError(
                    f"The output of job {job_id} was removed, as it is older than"
                    " `jobs.controller.task_logs_gc_retention_hours`."
                )

    async def _expire(
        self, what: str, hours: int, drop: Callable[[list[int]], Awaitable[None]]
    ) -> None:
        database = self.components.registry.store.database
        # A job that is still being wound up may yet write logs and events.
        unsettled = [
            job.ended_at - 1 for job in self.components.registry.active.values() if job.ended_at
        ]
        ended_by = min([self.components.clock.now() - hours * _HOUR, *unsettled])
        next_batch = partial(queries.next_to_expire, what=what, ended_by=ended_by)
        while hours >= 0 and (ends := await database.read(next_batch)):
            await drop(list(ends))
            await database.write(partial(queries.mark_expired, what=what, until=max(ends.values())))

    async def _drop_logs(self, job_ids: list[int]) -> None:
        for job_id in job_ids:
            await self.components.logs.forget(job_id)

    async def _drop_events(self, job_ids: list[int]) -> None:
        await self.components.registry.store.database.write(
            lambda db: queries.drop_events(db, job_ids)
        )

    def _rotate_own_log(self) -> None:
        """It is this process's standard error, opened to append, so it is copied and not moved."""
        path = self.components.providers.context.home.controller_log
        with suppress(FileNotFoundError):
            if path.stat().st_size > _LARGEST_LOG:
                shutil.copyfile(path, f"{path}.1")
                os.truncate(path, 0)
