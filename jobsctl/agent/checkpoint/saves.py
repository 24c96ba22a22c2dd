"""The agent's end of `save()`: the calls that wait, and their answers."""

from __future__ import annotations

import os
import threading
import time
from contextlib import contextmanager, suppress
from typing import Iterator

from jobsctl.agent.checkpoint.api import ERROR, MARKER
from jobsctl.agent.checkpoint.scan import markers

_REFUSAL_SECONDS = 0.5


class Saves:
    """The calls that are being served. Each waits until its marker file is gone."""

    def __init__(self, root: str) -> None:
        self.waiting: set[str] = set()  # the markers' names
        self.since = 0.0
        self.is_uploaded = False  # this node's files, as they were at the calls
        self.awaits_verdict = False
        self.needs_controller = False  # which has been away for more than a moment
        self._root = root

    def take_new(self) -> None:
        calls = markers(self._root)
        if calls - self.waiting:
            self.waiting, self.since = calls, time.monotonic()
            self.is_uploaded = self.awaits_verdict = False

    def end(self, failure: str | None) -> None:
        for name in self.waiting:
            marker, error = f"{self._root}/{name}", f"{self._root}/{ERROR}{name[len(MARKER) :]}"
            if failure:
                # Renamed, not made anew, so that the call fails even when the disk is full.
                with suppress(OSError), open(marker, "r+b") as file:
                    file.write(failure.encode(errors="replace"))
                with suppress(OSError):
                    os.rename(marker, error)
            else:
                for path in (error, marker):
                    with suppress(OSError):
                        os.remove(path)
        self.waiting, self.awaits_verdict = set(), False


@contextmanager
def refusing_saves(root: str) -> Iterator[None]:
    """For the time of `setup`, whose files a restore would replace."""
    is_over = threading.Event()

    def refuse(saves: Saves) -> None:
        while not is_over.wait(_REFUSAL_SECONDS):
            with suppress(OSError):
                saves.take_new()
                saves.end("save() works in `run`, not in `setup`")

    refusing = threading.Thread(target=refuse, args=(Saves(root),), daemon=True)
    refusing.start()
    try:
        yield
    finally:
        is_over.set()
        refusing.join()
