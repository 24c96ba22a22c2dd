"""The FAILOVER strategy."""

from collections.abc import Sequence

from jobsctl.recovery import Offer, Situation, Strategy


class Failover(Strategy):
    """A strategy that prefers the same instance type and region, to stay near the data."""

    def rank(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        if not situation.setback:
            return offers
        last = situation.setback.offer
        return sorted(
            offers, key=lambda o: not o.shares_region(last) or o.instance_type != last.instance_type
        )
