"""Finds the next place to ask for machines, and waits while there is none."""

import asyncio
import math
from collections.abc import Hashable

from jobsctl.controller.components import Components
from jobsctl.controller.scheduling.queue import NoCapacity
from jobsctl.controller.scheduling.ranking import rank
from jobsctl.controller.scheduling.strategy_runner import StrategyRunner
from jobsctl.controller.scheduling.usage import Usage
from jobsctl.events import (
    Event,
    LaunchPlanned,
    PlaceRuledOut,
    ReplacementTimedOut,
    TaskAbandoned,
    Unschedulable,
)
from jobsctl.lifecycle.effects import Schedule
from jobsctl.lifecycle.groups import assembling
from jobsctl.lifecycle.model import Job
from jobsctl.lifecycle.provisioning import REFUSALS_SHOWN
from jobsctl.machines import Launch, Offer, Refusal, RefusalKind
from jobsctl.providers.base import LaunchRequest
from jobsctl.providers.errors import RefusedError, describe
from jobsctl.recovery.registry import strategy_name
from jobsctl.spec import Candidate
from jobsctl.status import Status

_RETRY_SECONDS = 60
_PREPARE_SECONDS = 120
# How long healthy nodes are kept, and paid for, while a lost one is replaced in their zone.
_REPLACEMENT_SECONDS = 10


class Scheduler:
    def __init__(self, components: Components, job: Job, effect: Schedule) -> None:
        self._components = components
        self._job = job
        self._effect = effect
        self._task = job.tasks[effect.task]
        self._spec = job.spec_of(self._task)
        self._choices = job.request.plans[effect.task].choices

    async def run(self) -> None:
        """What is planned counts as held from that moment, though it is not yet stored."""
        await self._components.clock.sleep_until(self._effect.not_before)
        try:
            if event := await self._find():
                await self._components.registry.report(self._job.id, event)
        finally:
            self._components.holdings.update(self, [])

    async def _find(self) -> Event | None:
        if self._effect.is_move:
            return await self._find_better()
        try:
            async with asyncio.timeout(_REPLACEMENT_SECONDS if self._effect.beside else None):
                return await self._wait_in_line()
        except TimeoutError:
            return ReplacementTimedOut(self._effect.task)

    async def _find_better(self) -> Event | None:
        while await self._consult().review_after() is not None:
            if isinstance(answer := await self._try_all(), LaunchPlanned | PlaceRuledOut):
                return answer
            await asyncio.sleep(await self._consult().review_after() or 0)
        return None

    async def _wait_in_line(self) -> Event:
        setback, spec, effect = self._task.setback, self._spec, self._effect
        want = (
            (spec.demand, self._choices, assembling(self._job)),
            (effect.count, effect.beside, effect.ruled_out, self._job.request.pool),
            # What the strategy goes by, lest one job's pickiness hold up the jobs behind it.
            (strategy_name(spec), setback and setback.offer, spec.job.deadline and self._job.id),
        )
        priority = max(candidate.priority or 0 for candidate in spec.candidates)
        order = (-priority, self._job.id, effect.task)
        return await self._components.capacity_queue.take_turn(
            want, order, self._try_all, self._inform
        )

    async def _inform(self, shortage: NoCapacity, first: bool) -> None:
        reason = shortage.reason if first else f"queued behind other jobs: {shortage.reason}"
        next_try = shortage.next_try if first else None
        event = Unschedulable(self._effect.task, reason, shortage.refusals, next_try)
        await self._components.registry.report(self._job.id, event)

    async def _try_all(self) -> Event | NoCapacity:
        effect, components = self._effect, self._components
        ranking = await rank(components.providers, self._spec, self._choices, self._handicaps())
        ruled_out = {refusal.offer.family for refusal in effect.ruled_out}
        offers = [offer for offer in ranking.offers if offer.family not in ruled_out]
        strategy = self._consult()
        if effect.beside:
            offers = [
                offer for offer in offers if offer.capacity_pool == effect.beside.capacity_pool
            ]
        elif ranking.offers and not offers:
            return self._out_of_places()
        else:
            # Each gets its turn: the first refusals expire before a long list is through.
            asked = set(self._task.asked)
            offers = sorted(
                await strategy.choose(offers), key=lambda offer: offer.capacity_pool in asked
            )

        refusals: dict[str, Refusal] = {}
        next_try = components.clock.now() + min(
            _RETRY_SECONDS, await strategy.review_after() or math.inf
        )
        for offer in offers:
            if known := await self._known_refusal(offer):
                if effect.beside:
                    return ReplacementTimedOut(effect.task)
                refusal, next_try = known[0], min(next_try, known[1])
            else:
                answer = await self._prepare(offer, ranking.candidate_of(offer))
                if isinstance(answer, Launch):
                    return LaunchPlanned(effect.task, answer)
                if (refusal := answer).kind is RefusalKind.PERMANENT:
                    return PlaceRuledOut(effect.task, refusal)
            refusals.setdefault(refusal.offer.place, refusal)
        reasons = [*(refusal.reason for refusal in refusals.values()), *ranking.unserved.values()]
        reason = reasons[0] if reasons else "the strategy accepts none of the offers"
        return NoCapacity(
            f"no capacity: {reason}", tuple(refusals.values())[:REFUSALS_SHOWN], next_try
        )

    def _consult(self) -> StrategyRunner:
        job = self._components.registry.active.get(self._job.id, self._job)
        return StrategyRunner(job, job.tasks[self._effect.task], self._components.clock.now())

    def _handicaps(self) -> dict[Hashable, float]:
        """Against pools that have just taken machines, or hold much of the job's sweep."""
        handicaps = self._components.memory.risks()
        request = self._job.request
        if request.size > 1 or request.worker_of:
            for pool, share in self._components.holdings.shares_of(request.group).items():
                handicaps[pool] = handicaps.get(pool, 0) + share
        return handicaps

    async def _known_refusal(self, offer: Offer) -> tuple[Refusal, float] | None:
        """One job at a time probes a pool that may be empty. The others wait for what it finds."""
        memory = self._components.memory
        await self._components.holdings.await_launches(
            offer, lambda: memory.is_proven(offer) or memory.refusal_of(offer) is not None
        )
        return memory.refusal_of(offer)

    async def _prepare(self, offer: Offer, candidate: Candidate) -> Launch | Refusal:
        job, effect, components = self._job, self._effect, self._components
        if not job.request.pool:
            wanted = Usage(offer, effect.count, job.request.group, True, assembling(job))
            if cap := components.holdings.cap_in_the_way(wanted):
                return Refusal(offer, RefusalKind.QUOTA, cap)
            components.holdings.update(self, [wanted])
        installation = components.providers.context.installation
        request = LaunchRequest(
            key=f"jobsctl-{installation}-{job.id}-{effect.task}-{effect.launch_number}",
            offer=offer,
            count=effect.count,
            job_id=job.id,
            task_index=effect.task,
            job_name=job.name_of(self._task),
            attempt=self._task.attempts + 1,
            task=self._spec,
            candidate=candidate,
            user=job.request.user,
            search_path=job.request.search_path,
        )
        try:
            async with asyncio.timeout(_PREPARE_SECONDS):
                provider = await components.providers.get(offer.cloud)
                return Launch(request.key, offer, effect.count, await provider.prepare(request))
        except RefusedError as error:
            refusal = Refusal(offer, error.kind, str(error))
        except Exception as error:  # dear to find out, so spare the region's other offers
            refusal = Refusal(offer, RefusalKind.UNAVAILABLE, describe(error))
            components.memory.refused(refusal)
        components.holdings.update(self, [], wake=False)
        return refusal

    def _out_of_places(self) -> TaskAbandoned:
        status = Status.FAILED_NO_RESOURCE if self._task.attempts else Status.FAILED_PRECHECKS
        reasons = "; ".join(f"{r.offer.place}: {r.reason}" for r in self._effect.ruled_out)
        return TaskAbandoned(self._effect.task, status, reasons)
