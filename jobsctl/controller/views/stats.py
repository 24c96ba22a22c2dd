"""What is under way now."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterator

from jobsctl.aio.pubsub import Broadcaster
from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.lifecycle.step import Step
from jobsctl.machines import Offer
from jobsctl.views import Totals

_BEAT_SECONDS = 0.3


class Stats:
    def __init__(self, registry: JobRegistry) -> None:
        self._registry = registry
        self._broadcaster = Broadcaster[None]()
        self._totals: Totals | None = None

    def observe(self, step: Step) -> None:
        self._totals = None
        self._broadcaster.publish(None, None)

    def machines(self) -> Iterator[Offer]:
        """One for each that is being paid for. A job on a pool has none of its own."""
        jobs = (job for job in self._registry.active.values() if not job.request.pool)
        nodes = (node for job in jobs for task in job.tasks for node in task.nodes.values())
        return (node.offer for node in nodes if node.billed_since is not None)

    def totals(self) -> Totals:
        self._totals = self._totals or self._count()
        return self._totals

    async def follow(self) -> AsyncGenerator[Totals, None]:
        """Now, and after any job has changed."""
        with self._broadcaster.listen(None) as changes:
            while True:
                yield self.totals()
                await changes.wait()
                # All who follow wake on the same beat, so one count of the jobs serves them all.
                await asyncio.sleep(-asyncio.get_running_loop().time() % _BEAT_SECONDS)

    def _count(self) -> Totals:
        statuses = Counter(
            j.status for j in self._registry.active.values() if not j.request.worker_of
        )
        machines = list(self.machines())
        return Totals(
            statuses={status.value: n for status, n in statuses.items() if not status.is_final},
            machines=len(machines),
            dollars_per_hour=sum(offer.price or 0 for offer in machines),
            on_demand_per_hour=sum(offer.on_demand_price or offer.price or 0 for offer in machines),
        )
