"""The functions that the controller calls on a host.

They run there from memory, so they need only the standard library of Python 3.8.
"""

from __future__ import annotations

import base64
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobsctl.agent.workspace.cleanup import remove_node
from jobsctl.agent.workspace.namespace import unshare
from jobsctl.protocol.node_layout import is_alive
from jobsctl.providers.common.host_processes import (
    LOG,
    MARKER,
    installed_gpus,
    kill_steps,
    output_lines,
    start_agent,
)

_READ_SIZE = 4 * 2**20


def probe(directory: str) -> dict[str, Any]:
    """Return the fields of `HostInfo`."""
    directory = os.path.realpath(Path.home() / os.path.expanduser(directory))
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)):
        sys.exit(f"{directory} is not a directory that this user can write to")
    search_path = (output_lines(["bash", "-lc", "echo; printenv PATH"]) or [os.defpath])[-1]
    os.environ["PATH"] = search_path
    gpus = [{"product": name, "memory": gib} for name, gib in installed_gpus()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "capacity": {"cpus": len(os.sched_getaffinity(0)), "memory": memory, "gpus": gpus},
        "directory": directory,
        "address": os.environ["SSH_CONNECTION"].split()[2],
        "search_path": search_path,
        "has_mount_namespaces": _can_unshare(),
    }


def start(directory: str, program: str, options: str, search_path: str) -> None:
    """Start an agent in the directory, and return once it is listening."""
    os.makedirs(node := Path(directory), mode=0o700, exist_ok=True)
    environment = {"PATH": search_path, "USER": os.environ["USER"]}
    if exit_code := start_agent(node, base64.b64decode(program), options, environment):
        message = (node / LOG).read_text(errors="replace")
        sys.exit(message or f"the agent ended with code {exit_code}")


def is_running(directory: str) -> bool:
    """Whether the node's agent is alive. If it is not, kill what is left of the node."""
    if is_alive(directory):
        return True
    kill(directory)
    return False


def kill(directory: str) -> None:
    """Kill all of the node's processes."""
    for delay in kill_steps(Path(directory), _pids_of):
        time.sleep(delay)


def remove(directory: str) -> str | None:
    """Kill the node and delete its files. If some cannot be deleted, return why."""
    kill(directory)
    try:
        remove_node(directory)
    except OSError as error:  # as when a container has left files of root's
        return str(error) if os.path.lexists(directory) else None
    return None


def read(directory: str, name: str, offset: int) -> str:
    """Return a chunk of one of the node's files in base64, or nothing if there is none."""
    with suppress(FileNotFoundError), Path(directory, name).open("rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(_READ_SIZE)).decode()
    return ""


def _pids_of(name: str) -> list[int]:
    pids = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            if f"{MARKER}={name}".encode() in variables:
                pids.append(int(pid))
    return pids


def _can_unshare() -> bool:
    """Whether a mount namespace can be made. It changes this process, so call it last."""
    with suppress(OSError):
        unshare()
        return True
    return False
