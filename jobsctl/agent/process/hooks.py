"""Runs a job's hooks."""

from __future__ import annotations

import os
import signal
import time

from jobsctl.agent.process import processes, shell
from jobsctl.protocol.messages import AttemptSpec


def run_hooks(spec: AttemptSpec, event: str, output: int, seconds: float = float("inf")) -> None:
    """Run one event's hooks in order, within `seconds` in all. A failure is only logged."""

    def log(text: str) -> None:
        os.write(output, f"jobsctl: a `{event}` hook {text}\n".encode(errors="replace"))

    deadline = time.monotonic() + seconds
    for script, events, timeout in spec.hooks:
        if event not in events:
            continue
        try:
            pid = shell.start(
                "hook", script, spec.run_variables, spec.secrets, output, stoppable=False
            )
        except (OSError, ValueError) as error:
            log(f"could not be started: {error}")
            continue
        if not processes.wait_for_exit(pid, min(timeout, deadline - time.monotonic())):
            processes.send([pid, *(p.pid for p in processes.descendants(pid))], signal.SIGKILL)
            log("ran out of time")
