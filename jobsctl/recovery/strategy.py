"""The base class of recovery strategies, and their input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from jobsctl.machines import Offer, Setback

MAX_BACKOFF = 300.0
# Beyond this many quick losses in a row, the job itself is probably crashing its nodes.
_LOSSES_WITHOUT_BACKOFF = 25


@dataclass(frozen=True, slots=True)
class Situation:
    """The state of a task, as a strategy sees it.

    Moments are seconds since the epoch, and work is seconds of `run`.
    """

    now: float
    setback: Setback | None = None  # how the last attempt was cut short, if one was
    current: Offer | None = None  # where it is running now
    attempts: int = 0
    deadline: float | None = None
    work_left: float | None = None  # `job.expected_duration`, less the work that is saved
    unsaved: float = 0  # the running attempt's work since its last checkpoint
    has_saved: bool = False
    longest_unsaved: float = 0  # the most work that it has ever done between checkpoints
    work_lost: float = 0  # done by earlier attempts, and never saved
    restart_seconds: float | None = None  # from asking for machines to `run`, the last time


class Strategy:
    """The base class of recovery strategies.

    Override any method. All must be pure: no I/O, no clock, and no state between calls.
    """

    # Whether to be shown both spot and on-demand offers, unless the job says `use_spot: false`.
    mixes_markets: ClassVar[bool] = False

    def rank(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        """Return the offers to try, in order. They come in the job's own order of preference."""
        return offers

    def delay(self, situation: Situation) -> float:
        """Return the seconds to wait after a setback: none, unless it keeps failing fast."""
        if not (setback := situation.setback):
            return 0
        doublings = max(setback.quick_failures - 2, setback.quick_losses - _LOSSES_WITHOUT_BACKOFF)
        return 0 if doublings < 0 else min(2.0 ** min(doublings, 16), MAX_BACKOFF)

    def moves(self, offers: Sequence[Offer], situation: Situation) -> Sequence[Offer]:
        """Return the offers worth leaving a healthy machine for. Asked only after a checkpoint."""
        return ()

    def review_after(self, situation: Situation) -> float | None:
        """Return how soon to ask `rank` again while waiting, or `moves` while running."""
        return None
