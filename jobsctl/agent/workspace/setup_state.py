"""What `setup` left on a node, so that another attempt can build on it."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from jobsctl.agent.checkpoint import names
from jobsctl.agent.checkpoint.scan import Listing, State, list_tree, open_for_writing
from jobsctl.agent.process import processes
from jobsctl.agent.storage.mount_table import mount_table
from jobsctl.agent.workspace.cleanup import remove_tree

# Copies are in memory alone, as `setup` may have written a secret.
_MOST_BYTES_COPIED = 8 * 2**20
_LARGEST_COPY = 2**20
_MOST_FILES_COPIED = 1000
_FORK_SECONDS = 0.05
_SHORT_LIFE_SECONDS = 0.3
_OF_SETUP = b"SKYPILOT_SETUP_NODE_RANK="


class SetupProcesses:
    """The processes that `setup` left running."""

    def __init__(self) -> None:
        if not processes.wait_until_gone(0):
            time.sleep(_FORK_SECONDS)  # a daemon that has just been started forks again
        self.pids = {process.pid for process in processes.descendants()}

    def are_separable(self) -> bool:
        """False if they have started others since, which may be doing the work of `run`."""
        if self.pids and (late := self._started_since()):
            time.sleep(_SHORT_LIFE_SECONDS)
            return late.isdisjoint(self._started_since())
        return True

    def _started_since(self) -> set[int]:
        alive = [process for process in processes.descendants() if not process.is_zombie]
        self.pids &= {process.pid for process in alive}
        family = set(self.pids)
        for process in alive:
            is_orphan = process.parent == os.getpid()
            if process.parent in family or (is_orphan and _is_of_setup(process.pid)):
                family.add(process.pid)
        return {p.pid for p in alive if p.pid in family and p.program != "sleep"} - self.pids


class SetupFiles:
    """One directory as `setup` left it: its listing, and copies of its small files."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._identity = _identity_of(root)
        self._listing = self._list()
        self._copies: dict[str, bytes] = {}
        room = _MOST_BYTES_COPIED
        # What is near the top is the job's own, and the most likely to be changed by it.
        for path, state in self._listing.items():
            if state.is_directory or state.size > min(room, _LARGEST_COPY):
                continue
            with suppress(OSError):
                self._copies[path] = self._read(path, state)
                room -= state.size
            if len(self._copies) >= _MOST_FILES_COPIED:
                break

    def can_restore(self, daemons: set[int]) -> bool:
        if _identity_of(self._root) != self._identity:
            return False  # it may now be a link to anybody's files
        in_use = self._in_use(daemons)
        now = self._list()
        if not all(map(_is_output, in_use)):
            return False  # a database cannot be put back under the daemon that has it open
        return all(path in self._copies for path in self._spoilt(now) if path not in in_use)

    def restore(self, daemons: set[int]) -> None:
        now, in_use = self._list(), self._in_use(daemons)
        spoilt = self._spoilt(now) - in_use
        for path, state in now.items():
            then = self._listing.get(path)
            is_needed = any(f"{each}/".startswith(f"{path}/") for each in in_use)
            if path in spoilt or not (
                is_needed or (then and then.is_directory == state.is_directory)
            ):
                self._remove(path, state)
        os.makedirs(self._root, exist_ok=True)
        for path, state in self._listing.items():
            if path in spoilt:
                self._write(path, state)
            elif state.is_directory:
                os.makedirs(f"{self._root}/{path}", exist_ok=True)
            if not stat.S_ISLNK(state.mode) and (path not in now or now[path].mode != state.mode):
                os.chmod(f"{self._root}/{path}", stat.S_IMODE(state.mode))

    def _list(self) -> Listing:
        inside = os.path.join(os.path.realpath(self._root), "")
        mounts = {place[len(inside) :] for place in mount_table() if place.startswith(inside)}
        return list_tree(self._root, mounts)[0]

    def _spoilt(self, now: Listing) -> set[str]:
        """The files and links that are gone, or hold something else."""
        return {
            path
            for path, then in self._listing.items()
            if not then.is_directory and _content(then) != _content(now.get(path))
        }

    def _in_use(self, daemons: set[int]) -> set[str]:
        return set(open_for_writing([os.path.realpath(self._root)], daemons))

    def _read(self, path: str, state: State) -> bytes:
        if not state.is_file:
            return os.fsencode(os.readlink(f"{self._root}/{path}"))
        with open(f"{self._root}/{path}", "rb") as file:
            return file.read(_LARGEST_COPY)

    def _write(self, path: str, state: State) -> None:
        target = f"{self._root}/{path}"
        if state.is_file:
            with open(target, "xb") as file:
                file.write(self._copies[path])
            os.chmod(target, stat.S_IMODE(state.mode))
        else:
            os.symlink(os.fsdecode(self._copies[path]), target)
        os.utime(target, ns=(state.mtime_ns, state.mtime_ns), follow_symlinks=False)

    def _remove(self, path: str, state: State) -> None:
        with suppress(FileNotFoundError):
            (remove_tree if state.is_directory else os.remove)(f"{self._root}/{path}")


def _identity_of(directory: str) -> tuple[int, int] | None:
    with suppress(OSError):
        info = os.stat(directory)
        return info.st_dev, info.st_ino
    return None


def _content(state: State | None) -> tuple[int, int, int] | None:
    return state and (stat.S_IFMT(state.mode), state.size, state.mtime_ns)


def _is_output(path: str) -> bool:
    return names.is_log(path) or path.endswith(".txt")


def _is_of_setup(pid: int) -> bool:
    return _OF_SETUP in processes.read(pid, "environ")
