"""Starts a module of the agent as a program of its own."""

from __future__ import annotations

import os
import sys

_ROOT = os.path.abspath(__file__).rsplit("/", __name__.count(".") + 1)[0]


def command(module: str, *arguments: str) -> list[str]:
    """The command line that calls the module's `main` with these arguments."""
    code = f"import sys; sys.path.insert(0, sys.argv[1]); from jobsctl.agent.{module} import main"
    return [sys.executable, "-I", "-S", "-c", f"{code}; main(*sys.argv[2:])", _ROOT, *arguments]


def spawn(
    module: str, *arguments: str, stdin: int, stdout: int, variables: dict[str, str] | None = None
) -> int:
    """Start a module's `main` in a new process, and return its id."""
    line = command(module, *arguments)
    files = [(os.POSIX_SPAWN_DUP2, *pair) for pair in ((stdin, 0), (stdout, 1), (stdout, 2))]
    return os.posix_spawn(line[0], line, {**os.environ, **(variables or {})}, file_actions=files)
