"""`jobsctl exec` on a node."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from jobsctl.aio.pubsub import Broadcaster
from jobsctl.controller.nodes.attempt_spec import shells_are_activity
from jobsctl.controller.nodes.channels import open_channel
from jobsctl.lifecycle.model import Job, Node, Task
from jobsctl.protocol.channels import EXEC_CHANNEL
from jobsctl.providers.base import Stream
from jobsctl.providers.registry import Providers


class ExecSessions:
    """The open exec sessions, which keep their tasks' machines from counting as idle."""

    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._open_counts: Counter[tuple[int, int]] = Counter()  # by job and task
        self._closed = Broadcaster[None]()

    @asynccontextmanager
    async def open(
        self, job: Job, task: Task, node: Node, opening: dict[str, object]
    ) -> AsyncIterator[Stream]:
        session = Counter({(job.id, task.index): int(shells_are_activity(job.spec_of(task)))})
        self._open_counts += session
        try:
            async with open_channel(self._providers, node.machine, EXEC_CHANNEL, opening) as stream:
                yield stream
        finally:
            self._open_counts -= session
            self._closed.publish(job.id, None)

    def is_in_use(self, job_id: int, task: int) -> bool:
        """Whether an open session keeps the task's machines from being idle."""
        return (job_id, task) in self._open_counts

    async def wait_idle(self, job_id: int, task: int) -> None:
        with self._closed.listen(job_id) as closings:
            while self.is_in_use(job_id, task):
                await closings.wait()
