"""Classifies one file of the checkpoint directory by how it has been written."""

from __future__ import annotations

import os
import time
from enum import Enum, auto

from jobsctl.agent.checkpoint import formats, names
from jobsctl.agent.checkpoint.scan import FileState

QUIET_SECONDS = 1.0  # without a change, after which a closed file is finished
SHORT_QUIET_SECONDS = 0.2  # is enough where the job has written what it usually writes
HOLD_SECONDS = 3.0  # the longest that one file holds up all the others
SLOW_WRITE_SECONDS = 30  # for which a file that hardly grows may still be part of a checkpoint
MAX_WRITE_SECONDS = 900

_CHECKPOINT_RATE = 2**20  # bytes a second; what grows more slowly is a stream of records
_REWRITES_TO_CLASSIFY = 3
_DOCUMENTS = (".json", ".yaml", ".yml")


class Kind(Enum):
    """How a file is written, which decides when it can be stored."""

    ORDINARY = auto()  # is stored once it is closed and quiet
    LOG = auto()  # is stored up to its present length
    DATABASE = auto()  # stays open for reading and writing, and is stored as it is
    REWRITTEN = auto()  # is rewritten again and again, and is stored between two writes


class FileHistory:
    """The history of a file that has changed or been open in this attempt. Times are monotonic."""

    def __init__(self, path: str, state: FileState, now: float) -> None:
        self.path = path
        self.state = state
        self.kind = Kind.LOG if names.is_log(path) else Kind.ORDINARY
        self.changed_at = now
        self.busy_since = now
        self.opened_at: float | None = None  # None while it is closed
        self.is_growing = False  # its last change added to its end
        self._flags = 0
        self._size_when_opened = 0
        self._size_before_rewrite = 0
        self._tail = b""
        self._appends = 0  # of text, since it was last rewritten
        self._was_reopened = False  # for one of those
        self._closed_at_ns = 0  # when it was last seen closed, by the clock of its mtime
        self._rewrites = 0  # since it was last quiet

    def note_change(
        self, before: FileState | None, state: FileState, at: float, root: str | None
    ) -> None:
        """Record a change. Without a `root`, the file's content is not read."""
        if not self.opened_at and at - self.changed_at > 2 * SHORT_QUIET_SECONDS:
            self.busy_since, self._rewrites = at, 0
        self.state, self.changed_at = state, at
        if names.is_log(self.path):
            return
        tail = formats.read_tail(f"{root}/{self.path}", state.size) if root else b""
        is_same_file = before is not None and before.inode == state.inode
        self.is_growing = False
        if before and root and is_same_file and state.size > before.size:
            self.is_growing = formats.read_tail(f"{root}/{self.path}", before.size) == self._tail
        if self.is_growing:
            if formats.is_text(self._tail) and formats.is_text(tail):
                self._appends += 1
                # One long write also grows, and may end between the listing and the look for it.
                self._was_reopened |= not self.opened_at and state.mtime_ns > self._closed_at_ns
        elif before and (not self.opened_at or not is_same_file or state.size < before.size):
            self._appends, self._was_reopened, self._rewrites = 0, False, self._rewrites + 1
            self._size_before_rewrite, self.opened_at = before.size, None
            self.kind = Kind.ORDINARY
        self._tail = tail

    def note_open(self, flags: int | None, now: float) -> None:
        """Record the flags that it is open with, or None if it is closed."""
        if flags is None:
            self.opened_at, self._closed_at_ns = None, time.time_ns()
            return
        if not self.opened_at:
            self.opened_at, self._size_when_opened = now, self.state.size
        self._flags = flags

    def classify(self, now: float) -> None:
        if self.kind is Kind.LOG or self._has_become_log(now):
            self.kind = Kind.LOG
        elif self.open_for(now) >= HOLD_SECONDS and self._is_like_database(now):
            self.kind = Kind.DATABASE
        elif self._rewrites >= _REWRITES_TO_CLASSIFY and now - self.changed_at < QUIET_SECONDS:
            self.kind = Kind.REWRITTEN
        else:
            self.kind = Kind.ORDINARY

    def open_for(self, now: float) -> float:
        return now - self.opened_at if self.opened_at else 0

    def is_saving(self, now: float) -> bool:
        """Whether it is open for a save in progress, rather than permanently."""
        if not self.opened_at or self.kind in (Kind.LOG, Kind.DATABASE):
            return False
        seconds = self.open_for(now)
        if self._is_growing_fast(now) or self._is_shorter_than_before:
            return seconds < MAX_WRITE_SECONDS
        return seconds < (SLOW_WRITE_SECONDS if names.is_checkpoint(self.path) else HOLD_SECONDS)

    def is_unusable_if_cut(self, now: float) -> bool:
        """Whether it would be of no use if its writer were ended now."""
        if not self.opened_at or self.kind is Kind.LOG or self._is_like_database(now):
            return False
        if names.is_checkpoint(self.path) or self._is_shorter_than_before:
            return True
        is_lines = formats.is_text(self._tail) and self._tail.endswith(b"\n")
        if is_lines and not (self._size_before_rewrite or self.path.endswith(_DOCUMENTS)):
            return False
        return self.is_saving(now) or not self.is_growing

    def _has_become_log(self, now: float) -> bool:
        if self.opened_at and self._flags & os.O_APPEND:
            if formats.is_text(self._tail) and not names.holds_tensors(self.path):
                return True
            return self.open_for(now) >= HOLD_SECONDS and not self._is_written_whole(now)
        if names.holds_tensors(self.path):
            return False
        if not self.opened_at:
            return self._was_reopened
        has_lines = self._tail.endswith(b"}\n") or not self.path.endswith(_DOCUMENTS)
        # Text that is merely written slowly also grows, for a while.
        timeout = 2 * SLOW_WRITE_SECONDS if self._is_shorter_than_before else HOLD_SECONDS
        return self._appends > 1 and self.open_for(now) >= timeout and has_lines

    def _is_like_database(self, now: float) -> bool:
        is_read_write = self._flags & os.O_ACCMODE == os.O_RDWR
        return self.kind is Kind.DATABASE or (is_read_write and not self._is_written_whole(now))

    def _is_written_whole(self, now: float) -> bool:
        """Whether it looks like a checkpoint's file, in whichever way it was opened."""
        is_young = self.open_for(now) < SLOW_WRITE_SECONDS
        is_in_checkpoint = is_young and names.step_directory(self.path) is not None
        is_rewritten = is_young and self._is_shorter_than_before
        is_archive = names.is_archive(self.path)
        return is_archive or is_in_checkpoint or is_rewritten or self._is_growing_fast(now)

    @property
    def _is_shorter_than_before(self) -> bool:
        return self.state.size < self._size_before_rewrite

    def _is_growing_fast(self, now: float) -> bool:
        growth = self.state.size - self._size_when_opened
        return growth > _CHECKPOINT_RATE * max(self.open_for(now), 1)
