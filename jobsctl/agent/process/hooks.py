"""Runs a job's hooks."""

from __future__ import annotations

import os
import signal
import time

from jobsctl.agent.process import processes, shell
from jobsctl.protocol.messages import AttemptSpec


def run_hooks(spec: AttemptSpec, event: str, output: int, seconds: float = float("inf")) -> None:
    """Run those of one event in turn, within `seconds` in all. None can stop what comes next."""
    deadline = time.monotonic() + seconds
    variables = {**spec.run_variables, **spec.secrets}
    for script, events, timeout in spec.hooks:
        if event not in events:
            continue
        try:
            pid = shell.start("hook", script, variables, output, stoppable=False)
        except (OSError, ValueError) as error:
            _say(output, f"a `{event}` hook could not be started: {error}")
            continue
        if not processes.wait_for_exit(pid, min(timeout, deadline - time.monotonic())):
            processes.send([pid, *(p.pid for p in processes.descendants(pid))], signal.SIGKILL)
            _say(output, f"a `{event}` hook ran out of time")


def _say(output: int, text: str) -> None:
    os.write(output, f"jobsctl: {text}\n".encode(errors="replace"))
