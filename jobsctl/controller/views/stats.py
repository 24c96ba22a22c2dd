"""Totals for the dashboard and the metrics."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterator

from jobsctl.aio.pubsub import Broadcaster
from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.lifecycle.model import Step
from jobsctl.machines import Offer
from jobsctl.views import Totals

_TICK_SECONDS = 0.3


class Stats:
    """The counts of active jobs and of machines, and their hourly cost."""

    def __init__(self, registry: JobRegistry) -> None:
        self._registry = registry
        self._broadcaster = Broadcaster[None]()
        self._totals: Totals | None = None

    def observe(self, step: Step) -> None:
        self._totals = None
        self._broadcaster.publish(None, None)

    def machines(self) -> Iterator[Offer]:
        """The offer of each machine that is being paid for."""
        jobs = (j for j in self._registry.active.values() if j.request.kind.owns_machines)
        nodes = (node for job in jobs for task in job.tasks for node in task.nodes.values())
        return (node.offer for node in nodes if node.billed_since is not None)

    def totals(self) -> Totals:
        self._totals = self._totals or self._count()
        return self._totals

    async def follow(self) -> AsyncGenerator[Totals, None]:
        """Yield the totals now, and again after any job has changed."""
        with self._broadcaster.subscribe(None) as changes:
            while True:
                yield self.totals()
                await changes.wait()
                # All followers wake on the same tick, so that they share one count of the jobs.
                await asyncio.sleep(-asyncio.get_running_loop().time() % _TICK_SECONDS)

    def _count(self) -> Totals:
        jobs = self._registry.active.values()
        statuses = Counter(job.status for job in jobs if not job.request.kind.is_worker)
        machines = list(self.machines())
        return Totals(
            statuses={status.value: n for status, n in statuses.items() if not status.is_final},
            machines=len(machines),
            dollars_per_hour=sum(offer.price or 0 for offer in machines),
            on_demand_per_hour=sum(offer.on_demand_price or offer.price or 0 for offer in machines),
        )
