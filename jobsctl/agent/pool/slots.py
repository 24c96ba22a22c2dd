"""The slots of a pool's worker, as they lie on its disk. Each has an ordinary agent in it."""

from __future__ import annotations

import base64
import fcntl
import os
import time
from contextlib import suppress
from typing import Callable, Iterator

from jobsctl.agent.process.shell import STOP_MARKER
from jobsctl.agent.storage.output import CHUNK
from jobsctl.protocol import messages
from jobsctl.protocol.messages import Output, PreemptionNotice, StatusReport
from jobsctl.protocol.node_layout import REPORT, SLOTS, is_alive, output_file

_LOGGED_OUTPUT = 1 << 20
_WORKER = "../.."  # its directory, from a slot's
_LOOK_SECONDS = 0.1


class WorkerWatcher:
    """To a slot, its worker's being stopped for any reason is a notice."""

    def __init__(self, on_notice: Callable[[PreemptionNotice], None]) -> None:
        self._on_notice = on_notice

    def look(self) -> None:
        with suppress(OSError, ValueError), open(f"{_WORKER}/{STOP_MARKER}") as marker:
            seconds = max(0, float(marker.read()) - time.time())
            # The rest is for the worker to pass on the slot's last words.
            self._on_notice(PreemptionNotice("its worker is being stopped", 0.9 * seconds))

    def keep_looking(self) -> None:
        while True:
            self.look()
            time.sleep(_LOOK_SECONDS)


def directories() -> list[str]:
    return [f"{SLOTS}/{name}" for name in os.listdir(SLOTS)] if os.path.isdir(SLOTS) else []


def any_alive() -> bool:
    return any(map(is_alive, directories()))


def any_at_work() -> bool:
    return any(is_alive(each) and not os.path.exists(f"{each}/{REPORT}") for each in directories())


def remains(directory: str, attempt: int, offset: int) -> Iterator[Output | StatusReport]:
    """What the agent of a directory left there: output from `offset`, then its last report."""
    with suppress(FileNotFoundError, messages.ProtocolError):
        with open(f"{directory}/{output_file(attempt)}", "rb") as spool:
            spool.seek(offset)
            while data := spool.read(CHUNK):
                yield Output(attempt, spool.tell() - len(data), data)
        with open(f"{directory}/{REPORT}", "rb") as file:
            if isinstance(report := messages.decode(file.read()), StatusReport):
                yield report


def log_prefix(name: str) -> bytes:
    return f"jobsctl: left by {name}: ".encode()


def log_remains(report: StatusReport, received: int) -> None:
    """Put a slot's unheard result in its worker's log, which outlasts the worker's machine."""
    offset = max(received, report.output_size - _LOGGED_OUTPUT)
    prefix = log_prefix(os.path.basename(os.getcwd()))
    with open(f"{_WORKER}/log.lock", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for message in remains(".", report.attempt, offset):
            line = b"\n" + prefix + base64.b64encode(messages.encode(message)) + b"\n"
            print(line.decode(), end="", flush=True)
