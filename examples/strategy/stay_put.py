"""A strategy of one's own.

Install it beside jobsctl with `pip install ./examples/strategy`, run `jobsctl controller stop` so
that the next controller finds it, and write `job_recovery: STAY_PUT` under `resources`.
"""

from collections.abc import Sequence

from jobsctl.recovery import Offer, Situation, Strategy

TIMEOUT = 15 * 60


class StayPut(Strategy):
    """Wait a while for the same zone, where the data is, before going anywhere else."""

    def rank(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        setback = situation.setback
        if setback is None or situation.now - setback.at > TIMEOUT:
            return offers
        return [offer for offer in offers if offer.place == setback.offer.place]
