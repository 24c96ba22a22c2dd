"""The EAGER_NEXT_REGION strategy, which is the default."""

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
