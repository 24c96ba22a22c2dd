"""The DEADLINE strategy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from jobsctl.recovery import Offer, Situation, Strategy

_DEFAULT_RESTART = 600
_MARGIN = 30
# Slack is better spent on restarts than on waiting. One restart is reserved per this much work.
_WORK_PER_RESTART = 4200
# With this much slack beyond the reserve, only the cheapest spot machines will do.
_AMPLE_SLACK = 600
_ABOUT_THE_SAME_PRICE = 1.1
_EXPECTED_STAY = 4 * 3600  # within which a move must pay for itself
_ATTEMPTS_FOR_TRUST = 3
_NEGLIGIBLE_LOSS = 60
_REVIEW_ON_DEMAND = 60
_REVIEW_ON_SPOT = 240


@dataclass(frozen=True)
class _Plan:
    """A task's time budget against its deadline, in seconds."""

    restart: float
    work_to_do: float
    at_stake: float  # the work that a stop would lose now
    slack: float  # how long it could stand still, if it were stopped now and went on on demand
    worst_loss: float  # what a preemption can cost
    reserve: float  # for the preemptions to come

    @classmethod
    def of(cls, situation: Situation) -> Self | None:
        if situation.deadline is None or situation.work_left is None:
            return None
        restart = situation.restart_seconds or _DEFAULT_RESTART
        work_to_do = max(0, situation.work_left - situation.unsaved)
        at_stake, worst_loss = 0.0, restart
        if not _saves_when_stopped(situation):
            at_stake = situation.unsaved
            worst_loss += min(situation.longest_unsaved, work_to_do)
        slack = situation.deadline - situation.now - restart - work_to_do - at_stake - _MARGIN
        usual_loss = restart + situation.work_lost / max(1, situation.attempts)
        reserve = usual_loss * work_to_do / _WORK_PER_RESTART
        return cls(restart, work_to_do, at_stake, slack, worst_loss, reserve)

    @property
    def can_risk_spot(self) -> bool:
        return self.slack >= self.worst_loss

    @property
    def time_to_wait(self) -> float:
        return self.slack - self.worst_loss - self.reserve


class Deadline(Strategy):
    """A strategy that uses spot while the deadline allows, and on-demand just in time.

    It returns to cheaper machines when the move saves more than it costs.
    """

    mixes_markets = True

    def rank(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        spot = [offer for offer in offers if offer.spot]
        on_demand = [offer for offer in offers if not offer.spot]
        plan = _Plan.of(situation)
        if not spot or not plan:
            return spot or on_demand
        if plan.time_to_wait > _AMPLE_SLACK and (best := spot[0].price):
            spot = [o for o in spot if o.price and o.price <= _ABOUT_THE_SAME_PRICE * best]
        if setback := situation.setback:
            spot.sort(key=lambda offer: offer.capacity_pool == setback.offer.capacity_pool)
        if plan.time_to_wait > 0:
            return spot
        return spot + on_demand if plan.can_risk_spot else on_demand + spot

    def moves(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        plan, current = _Plan.of(situation), situation.current
        if not plan or not current or plan.work_to_do < 2 * plan.restart:
            return ()
        # On other hardware, the work would take another time than was expected.
        alike = [offer for offer in offers if offer.accelerator == current.accelerator]
        if current.spot and -plan.at_stake - _MARGIN < plan.slack < 0:
            return [offer for offer in alike if not offer.spot]
        if not plan.can_risk_spot or not current.price:
            return ()
        stay = min(_EXPECTED_STAY, plan.work_to_do - plan.restart)
        wasted = plan.restart + (plan.at_stake if situation.work_lost > _NEGLIGIBLE_LOSS else 0)
        highest_price = current.price * (stay - plan.restart) / (stay + wasted)
        return [o for o in alike if o.worst_price < highest_price]

    def review_after(self, situation: Situation) -> float | None:
        if not (plan := _Plan.of(situation)):
            return None
        if not situation.current:
            return plan.time_to_wait if plan.time_to_wait > 0 else None
        if not situation.current.spot:
            return _REVIEW_ON_DEMAND
        is_running_out = plan.slack > 0 and not _saves_when_stopped(situation)
        return min(_REVIEW_ON_SPOT, plan.slack if is_running_out else math.inf)


def _saves_when_stopped(situation: Situation) -> bool:
    """Whether the task has shown, over several attempts, that being stopped loses no work."""
    return situation.attempts >= _ATTEMPTS_FOR_TRUST and situation.work_lost <= _NEGLIGIBLE_LOSS
