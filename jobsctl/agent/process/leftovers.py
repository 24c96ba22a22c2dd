"""Ends the background processes that outlive a script which exited by itself."""

from __future__ import annotations

import signal
import time
from typing import Callable, Collection

from jobsctl.agent.checkpoint.activity import MAX_WRITE_SECONDS
from jobsctl.agent.checkpoint.selector import Selector
from jobsctl.agent.process import processes, signal_targets

SETTLE_SECONDS = 0.5  # for those that end by themselves, as `tee` does
_GRACE_SECONDS = 5


def end_leftovers(
    keep: Collection[int], selector: Selector | None, log: Callable[[str], None]
) -> None:
    """End every process outside `keep`. One that is writing a checkpoint may first finish it."""
    deadline = time.monotonic() + MAX_WRITE_SECONDS
    while not processes.wait_until_gone(SETTLE_SECONDS, keep):
        if not (selector and selector.is_saving()) or time.monotonic() > deadline:
            break
    else:
        return
    programs = sorted({process.program for process in processes.descendants(keep=keep)})
    log(f"ending what the script left running: {', '.join(programs)}")
    signal_targets.kill_services(signal_targets.job_processes(keep).values())
    if selector:
        selector.note_signal()
    processes.signal_all(signal.SIGTERM, keep)
    if processes.wait_until_gone(_GRACE_SECONDS, keep):
        return
    if selector:
        selector.note_signal()
    if not processes.kill_all(keep):
        log("some of it cannot be killed")
