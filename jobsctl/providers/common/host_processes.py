"""Starts and kills the processes of a node on a host that it shares with other programs.

`ssh` runs this on its hosts, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from jobsctl.protocol.node_layout import PID, REAPED, is_alive

# Holds the node's name in the environment of all its processes, so that strays can be found.
MARKER = "JOBSCTL_NODE"
LOG = "agent.log"

_SUPERVISOR_SECONDS = 2


def start_agent(directory: Path, program: bytes, options: str, environment: dict[str, str]) -> int:
    """Start a detached agent. Return 0 once it listens, or else its exit code."""
    if is_alive(directory):
        return 0
    (agent := directory / "agent.zip").write_bytes(program)
    with (directory / LOG).open("ab") as output:
        return subprocess.call(
            [sys.executable, "-I", "-S", agent, options],
            env={"LANG": "C.UTF-8", "SHELL": "/bin/bash", **environment, MARKER: directory.name},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def kill_steps(directory: Path, pids_of: Callable[[str], list[int]]) -> Iterator[float]:
    """Kill all of the node's processes, yielding the seconds to sleep between the steps.

    The agent dies first, so that it cannot report the job's death as an exit.
    """
    deadline = time.monotonic() + _SUPERVISOR_SECONDS
    is_killed = False
    while is_alive(directory) and time.monotonic() < deadline:
        if not is_killed:
            with suppress(FileNotFoundError, ValueError):  # it is only just starting
                _kill(int((directory / PID).read_text()))
                is_killed = True
        yield 0.002
    # For when the agent and its supervisor were both killed.
    while not (directory / REAPED).exists() and (pids := pids_of(directory.name)):
        for pid in pids:
            _kill(pid)
        yield 0.02


def installed_gpus() -> list[tuple[str, float | None]]:
    """Return the name and the GiB of memory of each NVIDIA GPU."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    rows = (line.rpartition(", ") for line in output_lines(query))
    return [(name, int(mib) / 1024 if mib.isdigit() else None) for name, _, mib in rows if name]


def output_lines(command: list[str]) -> list[str]:
    """Return the lines that a command prints, or none if it is missing, fails or hangs."""
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=20
        )
        return output.decode(errors="replace").splitlines()
    return []


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
