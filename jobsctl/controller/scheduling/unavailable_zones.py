"""What all jobs have learnt about places, so that a thousand of them do not each find it out."""

from collections.abc import Hashable

from jobsctl.clock import Clock
from jobsctl.machines import Offer, Refusal, RefusalKind

_REFUSED_SECONDS = {RefusalKind.CAPACITY: 15, RefusalKind.QUOTA: 180, RefusalKind.UNAVAILABLE: 30}
_PROVEN_SECONDS = 60
_PREEMPTION_HALF_LIFE = 1800
_FORGOTTEN = 0.05


class UnavailableZones:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._refused: dict[Hashable, tuple[Refusal, float]] = {}
        self._launched_at: dict[Hashable, float] = {}
        self._preempted_at: dict[Hashable, float] = {}

    def refused(self, refusal: Refusal, seconds: float | None = None) -> None:
        """A permanent refusal is left to its own job, as it may be that job's fault."""
        if refusal.kind is not RefusalKind.PERMANENT:
            until = self._clock.now() + (seconds or _REFUSED_SECONDS[refusal.kind])
            self._refused[_scopes(refusal.offer)[refusal.kind]] = (refusal, until)
            self._launched_at.pop(refusal.offer.capacity_pool, None)

    def launched(self, offer: Offer) -> None:
        self._launched_at[offer.capacity_pool] = self._clock.now()

    def preempted(self, offer: Offer) -> None:
        self._preempted_at[offer.capacity_pool] = self._clock.now()

    def refusal_of(self, offer: Offer) -> tuple[Refusal, float] | None:
        """The refusal that still covers an offer, and until when."""
        for scope in _scopes(offer).values():
            if (known := self._refused.get(scope)) and known[1] > self._clock.now():
                return known
        return None

    def is_proven(self, offer: Offer) -> bool:
        """Whether it has just given a machine, so that many may ask at once."""
        at = self._launched_at.get(offer.capacity_pool)
        return at is not None and self._clock.now() - at < _PROVEN_SECONDS

    def risks(self) -> dict[Hashable, float]:
        """By pool: 1 just after a preemption, fading to nothing."""
        now = self._clock.now()
        risks = {
            pool: 0.5 ** (max(0, now - at) / _PREEMPTION_HALF_LIFE)
            for pool, at in self._preempted_at.items()
        }
        for pool in [pool for pool, risk in risks.items() if risk < _FORGOTTEN]:
            del risks[pool], self._preempted_at[pool]
        return risks


def _scopes(offer: Offer) -> dict[RefusalKind, Hashable]:
    return {
        RefusalKind.CAPACITY: offer.capacity_pool,
        RefusalKind.QUOTA: (offer.cloud, offer.region, offer.instance_type, offer.spot),
        RefusalKind.UNAVAILABLE: (offer.cloud, offer.region),
    }
