"""Finds this machine's mounts without touching them: one whose server has died cannot be asked."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from typing import NamedTuple

REMOTE = "jobsctl"  # rclone's name for the bucket, by which our mounts are known
_OURS = REMOTE.encode() + rb"[:{]"


class Mounted(NamedTuple):
    is_fuse: bool
    is_ours: bool


def mount_table() -> dict[str, Mounted]:
    """What is mounted, by where. Empty except on Linux."""
    with suppress(FileNotFoundError), open("/proc/self/mounts", "rb") as file:
        entries = (line.split(b" ") for line in file)
        return {
            _unescape(place): Mounted(kind.startswith(b"fuse"), bool(re.match(_OURS, source)))
            for source, place, kind, *_ in entries
        }
    return {}


def is_bucket(place: str) -> bool:
    return mount_table().get(place, Mounted(False, False)).is_ours


def detach_under(directory: str) -> None:
    """Take our buckets out of that part of the tree, or raise."""
    inside = os.path.join(os.path.realpath(directory), "")
    for place, mounted in sorted(mount_table().items(), reverse=True):
        if f"{place}/".startswith(inside) and mounted.is_ours:
            tool = shutil.which("fusermount3") or "fusermount"
            with suppress(ChildProcessError):  # another thread may reap it
                os.waitpid(os.posix_spawnp(tool, [tool, "-uzq", place], os.environ), 0)
            if is_bucket(place):
                raise OSError(f"cannot unmount the bucket at {place}")


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
