"""Keeps a copy of a home from starting a second controller for the same machines.

A home records where its controller last ran. One that is somewhere else now has been either moved
or copied. It is a copy if the original still exists, or if it is a new directory on the same disk.
"""

import json
import os
import platform
from contextlib import suppress
from typing import NamedTuple

from jobsctl.errors import JobsctlError
from jobsctl.home import Home, private_file


class _Location(NamedTuple):
    """Where a home is. A rename, or its disk's move to another host, keeps the inode."""

    host: str
    path: str
    device: int
    inode: int


def claim_home(home: Home) -> None:
    """Record that the installation is run from this home, or raise if this is a copy."""
    info = home.path.stat()
    here = _Location(platform.node(), str(home.path), info.st_dev, info.st_ino)
    try:
        last = _Location(*json.loads(home.owner.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        last = None
    if last == here:
        return
    if last and _is_another_copy(Home(last.path), home):
        raise JobsctlError(
            f"{home.path} is a copy of {last.path}, and two controllers would end each other's"
            " jobs. Use the original, or stop its controller and move or delete it. To take over"
            " from a backup, run `jobsctl controller restore` in a new home."
        )
    if last and _may_be_copy(last, here):
        raise JobsctlError(
            f"{home.path} was copied from {last.host}:{last.path}, and two controllers would end"
            f" each other's jobs. If that one will never run again, delete {home.owner}."
        )
    with private_file(home.owner) as file:
        file.write(json.dumps(here).encode())


def _may_be_copy(last: _Location, here: _Location) -> bool:
    is_beside = last.device == here.device and last.path != here.path
    return last.inode != here.inode and (last.host != here.host or is_beside)


def _is_another_copy(other: Home, home: Home) -> bool:
    with suppress(OSError):
        has_same_key = other.key.read_bytes() == home.key.read_bytes()
        return has_same_key and not os.path.samefile(other.path, home.path)
    return False
