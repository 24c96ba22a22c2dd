"""Lets the tasks of a group find each other by name."""

from __future__ import annotations

import os
import shutil
import subprocess
from typing import Callable, Sequence

from jobsctl.agent.process import shell
from jobsctl.agent.workspace import private_view
from jobsctl.protocol.node_layout import HOSTS, PRIVATE_HOSTS

_SYSTEM_FILE = "/etc/hosts"
_MARK = "  # jobsctl\n"


class Hosts:
    """On a machine that is somebody's own, scripts see a copy in place of its /etc/hosts."""

    def __init__(self, is_private: bool, say: Callable[[str], None]) -> None:
        self._known: Sequence[tuple[str, str]] = ()
        self._resolver_file = _private_copy() if is_private else _system_file()
        self._say = say
        if not self._resolver_file:
            say(f"{_SYSTEM_FILE} cannot be changed here; $JOBSCTL_HOSTS_FILE has the group's names")

    def publish(self, hosts: Sequence[tuple[str, str]]) -> None:
        if hosts == self._known:
            return
        entries = [f"{address} {name}" for name, address in hosts]
        try:
            shell.save(HOSTS, "\n".join(entries))
            if self._resolver_file:
                _replace_entries(self._resolver_file, entries)
            self._known = hosts
        except OSError as error:
            self._say(f"the group's names could not be written: {error}")


def _private_copy() -> str | None:
    if not os.path.exists(PRIVATE_HOSTS):
        shutil.copyfile(_SYSTEM_FILE, PRIVATE_HOSTS)
    return PRIVATE_HOSTS if private_view.add(PRIVATE_HOSTS, _SYSTEM_FILE) else None


def _system_file() -> str | None:
    if not os.access(_SYSTEM_FILE, os.W_OK) and shutil.which("sudo"):
        subprocess.run(["sudo", "-n", "chown", str(os.getuid()), _SYSTEM_FILE], capture_output=True)
    return _SYSTEM_FILE if os.access(_SYSTEM_FILE, os.W_OK) else None


def _replace_entries(path: str, entries: list[str]) -> None:
    """In place, as the file is mounted somewhere, and without a moment in which it is empty."""
    with open(path, "r+", errors="surrogateescape") as file:
        others = [line.rstrip("\n") + "\n" for line in file if not line.endswith(_MARK)]
        file.seek(0)
        file.write("".join(others + [entry + _MARK for entry in entries]))
        file.truncate()
