"""Lists a directory, and finds which of its files are open for writing."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Collection, Container, Dict, Iterable, NamedTuple

from jobsctl.agent.checkpoint.api import ERROR, MARKER


class State(NamedTuple):
    """What `lstat` says of a path. A directory has neither size nor times."""

    mode: int
    inode: int
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0

    @classmethod
    def of(cls, info: os.stat_result) -> State:
        if stat.S_ISDIR(info.st_mode):
            return cls(info.st_mode, info.st_ino)
        return cls(info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)


Listing = Dict[str, State]  # by relative path


def list_tree(root: str, skip: Container[str] = ()) -> tuple[Listing, dict[str, str]]:
    """Return what is there, parents first, and why each unreadable directory is so.

    Markers, sockets, pipes, devices and the relative paths in `skip` are left out.
    """
    listing, unreadable = {}, {}
    prefixes = [""]
    for prefix in prefixes:
        try:
            for name in _names(f"{root}/{prefix}"):
                path = prefix + name
                if path.startswith((MARKER, ERROR)) or path in skip:
                    continue
                state = state_of(f"{root}/{path}")
                if state and (state.is_file or state.is_directory or stat.S_ISLNK(state.mode)):
                    listing[path] = state
                    if state.is_directory:
                        prefixes.append(f"{path}/")
        except OSError as error:
            unreadable[prefix] = str(error.strerror)
    return listing, unreadable


def revert(listing: Listing, stored: Listing, paths: Collection[str]) -> Listing:
    """The listing with these paths as they are in `stored`, or absent if they are not there."""
    if not paths:
        return listing
    reverted = {path: state for path, state in listing.items() if path not in paths}
    for path in paths:
        while path in stored and path not in reverted:
            reverted[path] = stored[path]
            path = path.rpartition("/")[0]
    result: Listing = {}
    for path, state in sorted(reverted.items()):
        parent = path.rpartition("/")[0]
        if not parent or (parent in result and result[parent].is_directory):
            result[path] = state
    return result


def state_of(path: str) -> State | None:
    try:
        return State.of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def markers(root: str) -> set[str]:
    """The names of the files by which the job is calling `save()`."""
    return {name for name in _names(root) if name.startswith(MARKER)}


def open_for_writing(roots: Iterable[str], pids: Iterable[int]) -> dict[str, int]:
    """The `open` flags of each file that these processes write. All roots are one directory."""
    prefixes = {os.path.join(root, "") for root in roots}
    found = {}
    for pid in pids:
        with suppress(PermissionError):
            for descriptor in _names(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError, ProcessLookupError, IndexError):
                    path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    for prefix in filter(path.startswith, prefixes):
                        flags = _flags(pid, descriptor)
                        if flags & os.O_ACCMODE != os.O_RDONLY:
                            found[path[len(prefix) :]] = flags
    return found


def _flags(pid: int, descriptor: str) -> int:
    with open(f"/proc/{pid}/fdinfo/{descriptor}") as file:
        return int(file.read().partition("flags:")[2].split()[0], 8)


def _names(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError):
        return []
