"""Reconstructs a job's attempts from its events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from jobsctl.events import AttemptEnded, AttemptRunning, AttemptStarted, CheckpointSaved
from jobsctl.machines import Cause, Offer
from jobsctl.views import AttemptInfo, EventInfo

_HOUR = 3600


def attempts_in(events: Sequence[EventInfo], now: float) -> list[AttemptInfo]:
    attempts: dict[tuple[int, int], AttemptInfo] = {}
    rates: dict[tuple[int, int], float | None] = {}
    work: dict[int, _SavedWork] = defaultdict(_SavedWork)  # by task
    for event in events:
        data = event.data
        key = (data["task"], data["attempt"])
        match event.kind:
            case AttemptStarted.kind:
                offer = Offer(**data["offer"])
                attempts[key] = AttemptInfo(*key, offer.place, offer.spot, event.at)
                rates[key] = offer.price and offer.price * data["num_nodes"]
            case AttemptRunning.kind:
                attempts[key] = replace(attempts[key], running_at=event.at)
                work[data["task"]].on_running(data["attempt"], data.get("restored"), event.at)
            case CheckpointSaved.kind:
                at = data.get("at") or event.at
                work[data["task"]].on_saved(data["attempt"], data["generation"], at)
            case AttemptEnded.kind:
                fields = {"ended_at": event.at, "cause": data["cause"], "reason": data["reason"]}
                attempts[key] = replace(attempts[key], **fields)

    for key, attempt in attempts.items():
        rate, end = rates[key], attempt.ended_at or now
        cost = None if rate is None else rate * (end - attempt.started_at) / _HOUR
        is_cut_short = attempt.cause in (Cause.LOST, Cause.FAILED, Cause.MOVED)
        lost = work[attempt.task].lost.get(attempt.number) if is_cut_short else None
        attempts[key] = replace(attempt, cost=cost, seconds_lost=lost)
    return list(attempts.values())


class _SavedWork:
    """A record of how many seconds of a task's `run` each of its checkpoints holds."""

    def __init__(self) -> None:
        self.lost: dict[int, float] = {}  # by attempt, once a later one has begun `run`
        self._held: dict[int, float] = {0: 0}  # by checkpoint
        self._latest = 0.0  # held by the newest checkpoint
        self._attempt = 0
        self._origin = 0.0  # when `run` would have begun, had it never been cut short

    def on_running(self, attempt: int, restored: int | None, at: float) -> None:
        origin = at - (self._latest if restored is None else self._held.get(restored, self._latest))
        if self._attempt:
            self.lost[self._attempt] = max(0, origin - self._origin)
        self._attempt, self._origin = attempt, origin

    def on_saved(self, attempt: int, number: int, at: float) -> None:
        if attempt == self._attempt:
            self._held[number] = self._latest = max(0, at - self._origin)
