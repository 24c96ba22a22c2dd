"""What is done on a host. It runs there, from memory: standard library only, Python 3.8+."""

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
    killing,
    lines_of,
    start_agent,
)

_READ_SIZE = 4 * 2**20


def survey(directory: str) -> dict[str, Any]:
    directory = os.path.realpath(Path.home() / os.path.expanduser(directory))
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)):
        sys.exit(f"{directory} is not a directory that this user can write to")
    search_path = (lines_of(["bash", "-lc", "echo; printenv PATH"]) or [os.defpath])[-1]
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
    """Return once the agent is listening."""
    os.makedirs(node := Path(directory), mode=0o700, exist_ok=True)
    environment = {"PATH": search_path, "USER": os.environ["USER"]}
    if exit_code := start_agent(node, base64.b64decode(program), options, environment):
        complaint = (node / LOG).read_text(errors="replace")
        sys.exit(complaint or f"the agent ended with code {exit_code}")


def look(directory: str) -> bool:
    """Whether the node runs. If not, none of its processes is left."""
    if is_alive(directory):
        return True
    kill(directory)
    return False


def kill(directory: str) -> None:
    for pause in killing(Path(directory), _marked_with):
        time.sleep(pause)


def remove(directory: str) -> str | None:
    """End the node's processes, and return why its files are still there, if they are."""
    kill(directory)
    try:
        remove_node(directory)
    except OSError as error:  # as when a container has left files of root's
        return str(error) if os.path.lexists(directory) else None
    return None


def read(directory: str, name: str, offset: int) -> str:
    with suppress(FileNotFoundError), Path(directory, name).open("rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(_READ_SIZE)).decode()
    return ""


def _marked_with(name: str) -> list[int]:
    pids = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            if f"{MARKER}={name}".encode() in variables:
                pids.append(int(pid))
    return pids


def _can_unshare() -> bool:
    """It changes this process, so it comes last."""
    with suppress(OSError):
        unshare()
        return True
    return False
