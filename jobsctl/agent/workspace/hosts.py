"""Lets the tasks of a group find each other by name."""

from __future__ import annotations

import os
import shutil
import subprocess
from typing import Callable, Sequence

from jobsctl.agent.files import atomic_write
from jobsctl.agent.workspace import namespace
from jobsctl.protocol.node_layout import HOSTS, PRIVATE_HOSTS

_SYSTEM_FILE = "/etc/hosts"
_MARK = "  # jobsctl\n"


class Hosts:
    """The hosts file with a job group's names.

    On a user's own machine, scripts see a copy in place of /etc/hosts.
    """

    def __init__(self, is_private: bool, log: Callable[[str], None]) -> None:
        self._known: Sequence[tuple[str, str]] = ()
        self._resolver_file = _private_copy() if is_private else _system_file()
        self._log = log
        if not self._resolver_file:
            log(f"{_SYSTEM_FILE} cannot be changed here; $JOBSCTL_HOSTS_FILE has the group's names")

    def publish(self, hosts: Sequence[tuple[str, str]]) -> None:
        if hosts == self._known:
            return
        entries = [f"{address} {name}" for name, address in hosts]
        try:
            atomic_write(HOSTS, (f"{entry}\n".encode() for entry in entries))
            if self._resolver_file:
                _replace_entries(self._resolver_file, entries)
            self._known = hosts
        except OSError as error:
            self._log(f"the group's names could not be written: {error}")


def _private_copy() -> str | None:
    if not os.path.exists(PRIVATE_HOSTS):
        shutil.copyfile(_SYSTEM_FILE, PRIVATE_HOSTS)
    return PRIVATE_HOSTS if namespace.add_script_bind(PRIVATE_HOSTS, _SYSTEM_FILE) else None


def _system_file() -> str | None:
    if not os.access(_SYSTEM_FILE, os.W_OK) and shutil.which("sudo"):
        subprocess.run(["sudo", "-n", "chown", str(os.getuid()), _SYSTEM_FILE], capture_output=True)
    return _SYSTEM_FILE if os.access(_SYSTEM_FILE, os.W_OK) else None


def _replace_entries(path: str, entries: list[str]) -> None:
    """Rewrite our entries in place, as the file is a mount point, and never leave it empty."""
    with open(path, "r+", errors="surrogateescape") as file:
        others = [line.rstrip("\n") + "\n" for line in file if not line.endswith(_MARK)]
        file.seek(0)
        file.write("".join(others + [entry + _MARK for entry in entries]))
        file.truncate()
