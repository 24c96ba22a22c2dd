"""The agent's end of `save()`. A call waits until its marker file is gone."""

from __future__ import annotations

import os
import threading
from contextlib import contextmanager, suppress
from typing import Iterable, Iterator

from jobsctl.agent.checkpoint.api import ERROR, MARKER
from jobsctl.agent.checkpoint.scan import markers

_POLL_SECONDS = 0.5


def answer(root: str, calls: Iterable[str], failure: str | None) -> None:
    """Let the calls with these marker files return, or raise `failure`."""
    for name in calls:
        marker, error = f"{root}/{name}", f"{root}/{ERROR}{name[len(MARKER) :]}"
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


@contextmanager
def refusing_saves(root: str) -> Iterator[None]:
    """Fail every call for the time of `setup`, whose files a restore would replace."""
    is_over = threading.Event()

    def refuse() -> None:
        while not is_over.wait(_POLL_SECONDS):
            with suppress(OSError):
                answer(root, markers(root), "save() works in `run`, not in `setup`")

    refusing = threading.Thread(target=refuse, daemon=True)
    refusing.start()
    try:
        yield
    finally:
        is_over.set()
        refusing.join()
