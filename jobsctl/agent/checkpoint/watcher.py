"""Watches the checkpoint directory, and decides when to store it."""

from __future__ import annotations

import threading
import time
from typing import Callable

from jobsctl.agent.checkpoint.packer import ChangedError
from jobsctl.agent.checkpoint.parts import Parts
from jobsctl.agent.checkpoint.saves import Saves
from jobsctl.agent.checkpoint.scan import markers
from jobsctl.agent.checkpoint.selector import Selector
from jobsctl.agent.checkpoint.tracker import Selection
from jobsctl.agent.rpc import Exchange, GiveUp, UnansweredError
from jobsctl.agent.storage.objects import Objects
from jobsctl.protocol.manifest import OutageError
from jobsctl.protocol.messages import FAILURE, SUCCESS, AttemptSpec, CommitResult, PrepareCheckpoint

_SCAN_SECONDS = 0.1
_SCAN_SECONDS_IF_EMPTY = 0.25
_SCAN_SECONDS_IF_EXPLICIT = 0.02
_RETRY_SECONDS = 10
_REMIND_SECONDS = 3
_CROSSING_SECONDS = 1
_LEAST_LOG_SECONDS, _MOST_LOG_SECONDS = 2, 30  # between two uploads of logs alone
_OUTAGE_SECONDS = 45  # for which `save()` begins new tries on a store that is down
_COMMIT_SECONDS = 900  # for which it waits for the other nodes and a controller that is there
_AWAY_SECONDS = 5
_NO_CONTROLLER = "the controller is out of reach"


class Watcher:
    """Stores checkpoints in a thread of its own while `run` lasts, and the last one after it.

    A lone node stores its part and offers it. One of several calls for a survey, and every node
    answers that with its part, so that all the parts are of one moment.
    """

    def __init__(
        self,
        aliases: list[str],
        spec: AttemptSpec,
        parts: Parts,
        exchange: Exchange,
        objects: Objects,
        changed: threading.Condition,
        say: Callable[[str], None],
    ) -> None:
        self.selector = Selector(parts.root, aliases, parts, spec.alone, say)
        self._parts = parts
        self._alone = spec.alone
        self._is_explicit = spec.explicit  # the job calls `save()`, so nothing else is stored
        self._is_connected = exchange.is_connected
        self._stores_itself = objects.are_direct
        self._changed = changed
        self._say = say
        self._saves = Saves(parts.root)
        self._selected = self.selector.listing  # for the last upload
        self._offered_serial = 0
        self._left_serial: int | None = None  # of the part that is left in the store
        self._has_uncommitted = False
        self._survey: tuple[PrepareCheckpoint, float] | None = None  # with when it came
        self._answered = 0  # the last survey
        self._answered_at = 0.0
        self._has_declined = False
        self._trouble: str | None = None
        self._started_at = self._retry_at = self._remind_at = self._called_at = (
            self._connected_at
        ) = time.monotonic()
        self._logs_due_at = self._started_at + _LEAST_LOG_SECONDS
        self._wake = threading.Event()
        self._ended = False
        self._thread = threading.Thread(target=self._watch, daemon=True)
        parts.note_initial(self._selected)
        self._thread.start()

    @property
    def waits_for_controller(self) -> bool:
        """Whether the job is in a `save()` that cannot end without the controller."""
        return bool(self._saves.waiting) and self._saves.needs_controller

    def is_saving(self) -> bool:
        """Whether a signal now would cut a checkpoint short."""
        if self.selector.is_saving():
            return True
        if self._alone and not self._is_explicit:
            return self.selector.finished() is not None and self.selector.has_unfinished
        return self.selector.has_unfinished and not self._is_explicit

    def hear(self, message: PrepareCheckpoint | CommitResult) -> None:
        with self._changed:
            if isinstance(message, PrepareCheckpoint):
                self._survey = message, time.monotonic()
            else:
                self._take_verdict(message)
            self._wake.set()

    def stop(self) -> None:
        self._ended = True
        self._wake.set()
        self._thread.join()

    def finish(self, *, succeeded: bool, was_cancelled: bool, give_up: GiveUp) -> None:
        """Store the last generation, once the job's processes are gone."""
        explicit = bool(markers(self._parts.root))
        select = self.selector.everything if succeeded or explicit else self.selector.last
        if succeeded or explicit or not (self._is_explicit and self._alone):
            selection = select()
            if was_cancelled and self.selector.changed_at > (self.selector.signalled_at or 0):
                return  # nobody waits for what a job writes in answer to a cancel
            self._store(selection, select, is_explicit=explicit, give_up=give_up)
        if succeeded:
            self._parts.promote_if_behind()
        if not self._alone:
            self._parts.offer(
                give_up, explicit=explicit, exit=SUCCESS if succeeded else FAILURE, leave=True
            )
        elif self._offered_serial != self._parts.serial:
            self._parts.offer(give_up, explicit=self._is_explicit or explicit, leave=True)
        if succeeded:
            self._check_readable()

    def leave_waiting_save(self) -> None:
        """Leave in the store what a `save()` has uploaded, as its machine is about to end."""
        if self._saves.waiting and self._saves.is_uploaded:
            self.stop()
            self._parts.offer(lambda: True, explicit=True, exit=FAILURE, leave=True)

    def _watch(self) -> None:
        while not self._ended:
            began = time.thread_time()
            try:
                self._step()
            except ChangedError:
                pass  # the next state will do
            except Exception as error:  # whatever it is, the job goes on
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                self._complain(f"the checkpoint is not stored yet: {error}")
            pause = _SCAN_SECONDS if self.selector.listing else _SCAN_SECONDS_IF_EMPTY
            pause = _SCAN_SECONDS_IF_EXPLICIT if self._is_explicit else pause
            # Watching a big tree takes a small share of one core.
            self._wake.wait(min(max(pause, 10 * (time.thread_time() - began)), 20 * pause))
            self._wake.clear()

    def _step(self) -> None:
        with self._changed:
            self._saves.take_new()
        if self._saves.waiting and not self._saves.is_uploaded:
            self._upload_for_saves()
        elif self._survey:
            with self._changed:
                survey, self._survey = self._survey, None
            self._answer(*survey)
        elif self._saves.waiting:
            self._remind_of_saves()
        elif self._is_explicit:
            pass
        elif self._alone or not self._is_connected():
            self._store_if_due()
        else:
            self._call_if_due()

    def _upload_for_saves(self) -> None:
        self._is_explicit = True
        self._saves.needs_controller &= not self._is_connected()
        try:
            self._store(self.selector.everything(), self.selector.everything, is_explicit=True)
            self._parts.promote()
            self._saves.awaits_verdict = self._alone and not self.selector.unreadable
            self._offer(explicit=True, leave=self._alone)
            self._check_readable()
        except Exception as error:
            self._saves.needs_controller = isinstance(error, UnansweredError)
            is_recent = time.monotonic() - self._saves.since < _OUTAGE_SECONDS
            if self._saves.needs_controller or (isinstance(error, OutageError) and is_recent):
                self._complain(_waiting_for(str(error)))
            else:
                self._end_saves(str(error))
            return
        self._saves.is_uploaded, self._saves.needs_controller = True, False
        if self._alone and self._stores_itself:
            self._end_saves(None)

    def _remind_of_saves(self) -> None:
        now = time.monotonic()
        if self._is_connected():
            self._connected_at = now
        # A controller that cannot reach the store hangs up, and comes back within seconds.
        is_away = now - max(self._connected_at, self._saves.since) > _AWAY_SECONDS
        if is_away or self._saves.needs_controller:
            self._saves.since, self._saves.needs_controller = now, not self._is_connected()
            self._complain(_waiting_for(_NO_CONTROLLER))
        elif now - self._saves.since > _COMMIT_SECONDS:
            self._end_saves("the controller could not store it in time")
        elif not self._alone and now >= self._remind_at:
            self._offer(explicit=True)  # another node may have come or gone

    def _end_saves(self, failure: str | None) -> None:
        with self._changed:
            if failure:
                self._complain(f"save() failed: {failure}")
            self._saves.end(failure)

    def _store_if_due(self) -> None:
        selection = self.selector.finished()
        if time.monotonic() < self._retry_at or not (self._alone or self._stores_itself):
            return
        if selection and self._is_due(selection) and (self._alone or not selection.is_mid_write):
            self._store(selection, self.selector.finished)
        if self._parts.serial != (self._offered_serial if self._alone else self._left_serial):
            self._offer(explicit=False, leave=True)
            self._left_serial, self._has_uncommitted = self._parts.serial, bool(self._parts.serial)

    def _call_if_due(self) -> None:
        selection, now = self.selector.finished(), time.monotonic()
        is_ready = (
            selection and not selection.is_mid_write and now >= max(self._remind_at, self._retry_at)
        )
        if selection and is_ready and (self._is_due(selection) or self._is_reminder_due(now)):
            self._remind_at, self._called_at = now + _REMIND_SECONDS, now
            self._parts.offer_nothing()

    def _is_reminder_due(self, now: float) -> bool:
        return self._has_uncommitted and now - self._called_at >= _REMIND_SECONDS

    def _is_due(self, selection: Selection) -> bool:
        listing, last = selection.listing, self._selected
        if listing == last and not self._parts.has_databases:
            return False
        if time.monotonic() >= self._logs_due_at or last.keys() - listing.keys():
            return True
        return any(
            s != last.get(path) for path, s in listing.items() if path not in selection.kinds
        )

    def _answer(self, survey: PrepareCheckpoint, came_at: float) -> None:
        if survey.number == self._answered and came_at < self._answered_at + _CROSSING_SECONDS:
            return  # another node's call had it sent again, and it has crossed the answer
        if survey.number != self._answered:
            self._answered, self._has_declined = survey.number, True
            try:
                self._has_declined = not self._store_for(survey, came_at)
            except ChangedError:
                pass
            except Exception as error:
                self._answered = 0
                self._parts.offer_nothing(survey.number, failure=str(error))
                raise
        self._answered_at = time.monotonic()
        if self._has_declined:
            self._parts.offer_nothing(survey.number)
        else:
            self._saves.awaits_verdict = survey.explicit
            self._offer(survey=survey.number, explicit=bool(self._saves.waiting))

    def _store_for(self, survey: PrepareCheckpoint, came_at: float) -> bool:
        """Return whether this node has a state to answer with."""
        if survey.explicit:
            self._is_explicit = True
            if not self._saves.waiting:
                self._store(self.selector.everything(), self.selector.everything, is_explicit=True)
            return True

        def select() -> Selection | None:
            selection = self.selector.finished()
            if not selection or selection.is_mid_write:
                return None
            return selection if self.selector.was_so_at(selection, came_at) else None

        if self._is_explicit or not (selection := select()):
            return False
        self._store(selection, select)
        self._has_uncommitted = bool(self._parts.serial)
        return True

    def _take_verdict(self, verdict: CommitResult) -> None:
        self._parts.note_verdict(verdict)
        if verdict.is_passing:
            if self._has_declined:  # the others wait for this node to call again
                self._has_uncommitted, self._remind_at, self._called_at = True, 0, 0
            return
        if verdict.refusal:
            self._complain(f"the checkpoint is not stored: {verdict.refusal}")
        elif not self._alone:
            self.selector.has_unfinished = bool(verdict.unfinished)
            self.selector.name(verdict.unfinished)
        if verdict.serial == self._parts.serial:
            self._has_uncommitted = bool(verdict.refusal or verdict.unfinished)
            self._remind_at = self._remind_at if verdict.refusal else 0
            if self._saves.awaits_verdict:
                self._end_saves(verdict.refusal)

    def _store(
        self,
        selection: Selection,
        select_again: Callable[[], Selection | None],
        *,
        is_explicit: bool = False,
        give_up: GiveUp | None = None,
    ) -> None:
        if selection.listing != self._parts.stored or self._parts.has_databases:
            if not (give_up or self._stores_itself or self._is_connected()):
                raise UnansweredError(_NO_CONTROLLER)
            began = time.monotonic()
            selection = self._parts.store(
                selection,
                select_again,
                self.selector.lock,
                is_explicit=is_explicit,
                give_up=give_up,
            )
            now = time.monotonic()
            # Logs of a short job are stored soon, and those of a long one cost few requests.
            interval = min(
                max(_LEAST_LOG_SECONDS, (now - self._started_at) / 20), _MOST_LOG_SECONDS
            )
            self._logs_due_at = now + max(interval, 10 * (now - began) * self._parts.has_databases)
        self._selected, self._trouble = selection.listing, None
        self.selector.note_stored()

    def _offer(self, *, explicit: bool, survey: int = 0, leave: bool = False) -> None:
        self._remind_at = time.monotonic() + _REMIND_SECONDS  # first, as a verdict resets it
        self._parts.offer(survey=survey, explicit=explicit, leave=leave)
        self._offered_serial = self._parts.serial

    def _check_readable(self) -> None:
        for path, why in sorted(self.selector.unreadable.items()):
            raise OSError(f"{path or '.'} cannot be read: {why}")

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._say(trouble)


def _waiting_for(reason: str) -> str:
    return f"save() is waiting: {reason}"
