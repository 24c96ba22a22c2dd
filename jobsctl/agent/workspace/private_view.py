"""Shows a node's scripts its own copy of a path, in a mount namespace that only they are in."""

from __future__ import annotations

import json
import os
from typing import NoReturn

from jobsctl.agent.process import processes, spawn

_VIEW = "private-view.json"  # in the agent's directory, for the shells that the keeper starts too


def add(source: str, target: str) -> bool:
    """From now on, scripts see `source` at `target`. False if the system does not allow that."""
    import subprocess  # costs memory, which most nodes are spared

    binds = json.dumps({**_binds(), target: os.path.abspath(source)})
    trial = spawn.command("workspace.private_view", binds, "/bin/sh", "-c", "echo works")
    # By its output, as another thread may be the one to reap it.
    if subprocess.run(trial, capture_output=True).stdout != b"works\n":
        return False
    with open(f"{_VIEW}.new", "w") as file:
        file.write(binds)
    os.replace(file.name, _VIEW)
    return True


def wrap(command: list[str]) -> list[str]:
    binds = _binds()
    return (
        spawn.command("workspace.private_view", json.dumps(binds), *command) if binds else command
    )


def main(binds: str, *command: str) -> NoReturn:
    from jobsctl.agent.workspace import namespace

    namespace.unshare()
    for target, source in json.loads(binds).items():
        namespace.bind(source, target)
    processes.become(command, os.environb)


def _binds() -> dict[str, str]:
    if not os.path.exists(_VIEW):
        return {}
    with open(_VIEW) as file:
        return dict(json.load(file))
