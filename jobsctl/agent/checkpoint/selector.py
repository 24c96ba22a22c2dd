"""Selects what goes into a checkpoint, and logs what it leaves out."""

from __future__ import annotations

import threading
import time
from typing import Callable, Iterable

from jobsctl.agent.checkpoint import names
from jobsctl.agent.checkpoint.activity import Kind
from jobsctl.agent.checkpoint.parts import Parts
from jobsctl.agent.checkpoint.scan import Listing, revert
from jobsctl.agent.checkpoint.tracker import GAP_SECONDS, FileTracker, Selection
from jobsctl.agent.checkpoint.unfinished import Tree, UnfinishedFinder

_MAX_PATHS_LOGGED = 20  # in an attempt
_HOW_STORED = {
    Kind.DATABASE: "stays open for writing, so checkpoints take it as it is",
    Kind.REWRITTEN: "keeps changing, so checkpoints take it between two writes",
}


class Selector:
    """The thread-safe selector of a checkpoint's files.

    `FileTracker` judges each file by itself. This also leaves out whole checkpoints that still lack
    files.
    """

    def __init__(
        self, root: str, aliases: list[str], parts: Parts, alone: bool, log: Callable[[str], None]
    ) -> None:
        self.has_unfinished = False
        self.signalled_at: float | None = None
        self.was_killed = False  # when its grace period ended
        self._parts = parts
        self._alone = alone
        self._log = log
        self._tracker = FileTracker(root, aliases)
        self._finder = UnfinishedFinder()
        self._logged: set[str] = set()
        self._has_ended = False
        self.lock = threading.RLock()

    @property
    def listing(self) -> Listing:
        return self._tracker.listing

    @property
    def changed_at(self) -> float:
        return self._tracker.changed_at

    @property
    def unreadable(self) -> dict[str, str]:
        return {**self._tracker.unreadable, **self._parts.unreadable}

    def finished(self) -> Selection | None:
        """Select what the job has finished writing. None while it is worth waiting for more."""
        with self.lock:
            self._tracker.scan()
            selection = self._tracker.select(self._parts.stored, self._parts.profile.is_usual)
            return selection and self._with_log(self._without_unfinished(selection))

    def everything(self) -> Selection:
        """Select every file, for a job that has called `save()` or succeeded."""
        with self.lock:
            self._tracker.scan(full=True)
            return self._with_log(self._tracker.select_all(self._parts.stored))

    def last(self) -> Selection:
        """Select what a job that ended without success had finished writing."""
        with self.lock:
            self._tracker.scan(full=True)
            interrupted = self.signalled_at is not None
            selection = self._tracker.select_last(self._parts.stored, was_interrupted=interrupted)
            self._logged.clear()  # the last checkpoint logs all that it leaves out
            self._has_ended = True
            return self._with_log(self._without_unfinished(selection, is_last=True))

    def is_saving(self) -> bool:
        with self.lock:
            self._tracker.scan(full=True)
            return self._tracker.is_saving()

    def was_so_at(self, selection: Selection, moment: float) -> bool:
        """Whether the files that matter were already as selected just before that moment."""
        paths = (
            path
            for path in self._new_data(selection)
            if path not in selection.kinds or names.is_checkpoint(path) or names.is_shard(path)
        )
        with self.lock:
            return not self._tracker.changed_after(moment - GAP_SECONDS, paths)

    def note_signal(self) -> None:
        with self.lock:
            self._tracker.note_signal()
            self.signalled_at = self.signalled_at or time.monotonic()

    def note_crash(self, *, was_killed: bool) -> None:
        with self.lock:
            self._tracker.note_crash(self._parts.stored, was_killed=was_killed)

    def note_stored(self) -> None:
        self._tracker.note_stored()
        self.log_left_out({p: f"it cannot be read: {why}" for p, why in self.unreadable.items()})

    def log_left_out(self, left_out: dict[str, str]) -> None:
        until = "" if self._has_ended else ". It is added if that changes"
        for path, reason in sorted(left_out.items()):
            self._log_once(path, f"is left out of the checkpoint: {reason}{until}")

    def _new_data(self, selection: Selection) -> list[str]:
        """The selected paths that differ from what is stored, other than logs."""
        stored = self._parts.stored
        new = (path for path, state in selection.listing.items() if state != stored.get(path))
        return [path for path in new if selection.kinds.get(path) is not Kind.LOG]

    def _with_log(self, selection: Selection) -> Selection:
        self.log_left_out(selection.left_out)
        return selection

    def _without_unfinished(self, selection: Selection, is_last: bool = False) -> Selection:
        for path, kind in selection.kinds.items():
            if kind in _HOW_STORED:
                self._log_once(path, _HOW_STORED[kind])
        stored = self._parts.stored
        if not self._alone:  # the controller sees every node's files
            return selection
        if not self._new_data(selection):
            self.has_unfinished = False
            return selection
        previous = _tree_of(stored, selection.kinds)
        current = _tree_of(selection.listing, selection.kinds)
        unfinished = self._finder.find(previous, current, time.monotonic())
        if is_last:
            unfinished = [u for u in unfinished if u.is_certain or not self.by_handler(u.paths)]
        self.has_unfinished = bool(unfinished)
        paths = {path for each in unfinished for path in each.paths}
        reasons = {path: reason for path, reason, *_ in unfinished}
        return selection._replace(
            listing=revert(selection.listing, stored, paths),
            left_out={**selection.left_out, **reasons},
        )

    def by_handler(self, paths: Iterable[str]) -> bool:
        """Whether a signal handler wrote there and then ended. It may save less than is usual."""
        has_returned = self.signalled_at is not None and not self.was_killed
        return has_returned and self._tracker.changed_after(self.signalled_at or 0, paths)

    def _log_once(self, path: str, what: str) -> None:
        """Log a message once for all paths that differ only in their numbers."""
        key = names.pattern_of(f"{path} {what}")
        if key not in self._logged and len(self._logged) < _MAX_PATHS_LOGGED:
            self._logged.add(key)
            self._log(f"{path or '.'} {what}")


def _tree_of(listing: Listing, kinds: dict[str, Kind]) -> Tree:
    return {
        path: None if state.is_directory else state.mtime_ns
        for path, state in listing.items()
        if state.is_directory or not (kinds.get(path) is Kind.LOG or names.is_log(path))
    }
