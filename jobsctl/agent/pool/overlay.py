"""Gives a pool's job a home that holds what the worker's `setup` made, and keeps what it writes."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from typing import Callable, Iterator

from jobsctl.agent.storage.mount_table import mount_table
from jobsctl.agent.workspace import namespace
from jobsctl.agent.workspace.paths import Workspace, empty
from jobsctl.protocol.node_layout import TEMPORARY_DIRECTORY

_LAYER = "layer"  # in the slot's directory: all that the job has written
_LARGEST_COPY = 1 << 20
_MOST_ENTRIES = 1000
_ENVIRONMENT_SIGNS = {"pyvenv.cfg", "conda-meta"}

_Make = Callable[[str, str], None]  # takes a path in the worker's home, and its place in the job's


def choose(worker_home: str) -> Callable[[], Workspace]:
    """Return what a new slot calls, from its directory and before it has threads."""
    if _can_overlay(worker_home):
        print("jobsctl: each job gets an overlay of this worker's home", flush=True)
        return lambda: _Overlay(worker_home)
    print("jobsctl: each job gets a copy of this home, with links to its big parts", flush=True)
    steps = list(_steps(os.path.realpath(worker_home), {os.getcwd(), *mount_table()}))
    return lambda: _Mirror(os.path.realpath(worker_home), steps)


class _Overlay(Workspace):
    """The worker's home at its own path, under a layer that takes every change."""

    def __init__(self, home: str) -> None:
        super().__init__(private=False)
        namespace.unshare()
        self._place = os.path.realpath(home)
        self._is_mounted = False

    def wipe(self) -> None:
        if self._is_mounted:
            namespace.detach(self._place)
        _renew_layer("upper", "work")
        # An overlay would hide these, such as buckets and volumes.
        below = [path for path in sorted(mount_table()) if path.startswith(f"{self._place}/")]
        handles = {path: os.open(path, os.O_PATH) for path in below}
        namespace.overlay(self._place, f"{_LAYER}/upper", f"{_LAYER}/work")
        self._is_mounted = True
        for path, handle in handles.items():
            namespace.bind(f"/proc/self/fd/{handle}", path)
            os.close(handle)


class _Mirror(Workspace):
    """A home of its own. What would take long to copy is linked, and so is shared."""

    def __init__(self, source: str, steps: list[tuple[_Make, str]]) -> None:
        os.environ["HOME"] = os.path.abspath(f"{_LAYER}/home")
        super().__init__(private=False)
        self._source = source
        self._steps = steps

    def wipe(self) -> None:
        _renew_layer("home")
        for make, path in self._steps:
            with suppress(FileNotFoundError, PermissionError):  # as one that a daemon has removed
                make(path, self._home + path[len(self._source) :])


def _renew_layer(*parts: str) -> None:
    if os.path.isdir(_LAYER):
        empty(_LAYER)
    for part in parts:
        os.makedirs(f"{_LAYER}/{part}")


def make_temporary_directory() -> str:
    """A slot's own $TMPDIR. It is short, as the path of a socket in it has room for 107 bytes."""
    path = f"/tmp/jobsctl-{os.urandom(5).hex()}"
    try:
        os.mkdir(path, 0o700)
    except OSError:  # as in a pod whose root is read-only
        os.mkdir(TEMPORARY_DIRECTORY)
        return os.path.abspath(TEMPORARY_DIRECTORY)
    os.symlink(path, TEMPORARY_DIRECTORY)
    return path


def _can_overlay(home: str) -> bool:
    """Tried in a child, as a process cannot leave a namespace."""
    os.makedirs("trial", exist_ok=True)
    trial = os.fork()
    if not trial:
        with suppress(Exception):
            os.chdir("trial")
            _Overlay(home).wipe()
            os._exit(0)
        os._exit(1)
    return os.waitpid(trial, 0)[1] == 0


def _steps(directory: str, mounts: set[str], depth: int = 0) -> Iterator[tuple[_Make, str]]:
    """How to mirror each path under a directory, parents first."""
    with suppress(OSError):
        for entry in list(os.scandir(directory)):
            if entry.path in mounts:
                yield os.symlink, entry.path
            elif entry.is_symlink():
                yield _copy, entry.path
            elif not entry.is_dir():
                facts = entry.stat()
                is_small = stat.S_ISREG(facts.st_mode) and facts.st_size <= _LARGEST_COPY
                yield (_copy if is_small else os.symlink), entry.path
            elif any(os.path.exists(f"{entry.path}/{sign}") for sign in _ENVIRONMENT_SIGNS):
                yield os.symlink, entry.path  # it works only at its own path
            else:
                inside = list(_steps(entry.path, mounts, depth + 1))
                if depth and len(inside) > _MOST_ENTRIES:
                    yield os.symlink, entry.path
                else:
                    yield from [(_make_directory, entry.path), *inside]


def _copy(source: str, target: str) -> None:
    shutil.copy2(source, target, follow_symlinks=False)


def _make_directory(source: str, target: str) -> None:
    os.mkdir(target, stat.S_IMODE(os.stat(source).st_mode) | stat.S_IRWXU)
