"""The strategies that order offers by where the last attempt ran."""

from collections.abc import Sequence

from jobsctl.recovery import Cause, Offer, Situation, Strategy


class EagerNextRegion(Strategy):
    """A strategy that leaves the region of a preemption, or failing that its zone.

    A region that preempted one machine is likely to preempt the next.
    """

    def rank(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        setback = situation.setback
        if not setback or setback.cause is not Cause.LOST:
            return offers
        lost = setback.offer
        return sorted(offers, key=lambda o: (o.shares_region(lost), o.place == lost.place))


class Failover(Strategy):
    """A strategy that prefers the same instance type and region, to stay near the data."""

    def rank(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        if not situation.setback:
            return offers
        last = situation.setback.offer
        return sorted(
            offers, key=lambda o: not o.shares_region(last) or o.instance_type != last.instance_type
        )
