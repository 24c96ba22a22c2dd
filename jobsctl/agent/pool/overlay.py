"""Gives a pool's job a home that holds what the worker's `setup` made, and keeps what it writes."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from functools import partial
from typing import Callable, Iterator

from jobsctl.agent.storage.mount_table import mount_table
from jobsctl.agent.workspace import namespace
from jobsctl.agent.workspace.paths import Workspace, empty
from jobsctl.protocol.node_layout import TEMPORARY_DIRECTORY

_LAYER = "layer"  # in the slot's directory: all that the job has written
_MAX_COPY = 1 << 20
_MAX_ENTRIES = 1000
_VIRTUAL_ENV_MARKERS = {"pyvenv.cfg", "conda-meta"}
_copy = partial(shutil.copy2, follow_symlinks=False)

_Make = Callable[[str, str], object]  # takes a path in the worker's home, and one in the job's


def choose(worker_home: str) -> Callable[[], Workspace]:
    """Choose an overlay or a copy of the worker's home, and return what makes it for a slot.

    A slot calls that from its own directory, before it has threads.
    """
    if _can_overlay(worker_home):
        print("jobsctl: each job gets an overlay of this worker's home", flush=True)
        return lambda: _OverlayHome(worker_home)
    print("jobsctl: each job gets a copy of this home, with links to its big parts", flush=True)
    steps = list(_copy_steps(os.path.realpath(worker_home), {os.getcwd(), *mount_table()}))
    return lambda: _CopiedHome(os.path.realpath(worker_home), steps)


class _OverlayHome(Workspace):
    """The worker's home at its own path, under a layer that takes every change."""

    def __init__(self, home: str) -> None:
        super().__init__(private=False)
        namespace.unshare()
        self._mount_point = os.path.realpath(home)
        self._is_mounted = False

    def wipe(self) -> None:
        if self._is_mounted:
            namespace.detach(self._mount_point)
        _renew_layer("upper", "work")
        # An overlay would hide these, such as buckets and volumes.
        below = [path for path in sorted(mount_table()) if path.startswith(f"{self._mount_point}/")]
        handles = {path: os.open(path, os.O_PATH) for path in below}
        namespace.overlay(self._mount_point, f"{_LAYER}/upper", f"{_LAYER}/work")
        self._is_mounted = True
        for path, handle in handles.items():
            namespace.bind(f"/proc/self/fd/{handle}", path)
            os.close(handle)


class _CopiedHome(Workspace):
    """A copy of the worker's home. What would take long to copy is linked, and so is shared."""

    def __init__(self, source: str, steps: list[tuple[_Make, str]]) -> None:
        os.environ["HOME"] = os.path.abspath(f"{_LAYER}/home")
        super().__init__(private=False)
        self._source = source
        self._steps = steps

    def wipe(self) -> None:
        _renew_layer("home")
        for make, path in self._steps:
            with suppress(FileNotFoundError, PermissionError):  # as one that a daemon has removed
                make(path, self.home + path[len(self._source) :])


def _renew_layer(*parts: str) -> None:
    if os.path.isdir(_LAYER):
        empty(_LAYER)
    for part in parts:
        os.makedirs(f"{_LAYER}/{part}")


def make_temporary_directory() -> str:
    """Make a slot's $TMPDIR. Its path is short, as a socket's path has at most 107 bytes."""
    path = f"/tmp/jobsctl-{os.urandom(5).hex()}"
    try:
        os.mkdir(path, 0o700)
    except OSError:  # as in a pod whose root is read-only
        os.mkdir(TEMPORARY_DIRECTORY)
        return os.path.abspath(TEMPORARY_DIRECTORY)
    os.symlink(path, TEMPORARY_DIRECTORY)
    return path


def _can_overlay(home: str) -> bool:
    """Whether overlays work here. A child tries, as a process cannot leave a namespace."""
    os.makedirs("probe", exist_ok=True)
    child = os.fork()
    if not child:
        with suppress(Exception):
            os.chdir("probe")
            _OverlayHome(home).wipe()
            os._exit(0)
        os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _copy_steps(directory: str, mounts: set[str], depth: int = 0) -> Iterator[tuple[_Make, str]]:
    """How to copy or link each path under a directory, parents first."""
    with suppress(OSError):
        for entry in list(os.scandir(directory)):
            if entry.path in mounts:
                yield os.symlink, entry.path
            elif entry.is_symlink():
                yield _copy, entry.path
            elif not entry.is_dir():
                info = entry.stat()
                is_small = stat.S_ISREG(info.st_mode) and info.st_size <= _MAX_COPY
                yield (_copy if is_small else os.symlink), entry.path
            elif any(os.path.exists(f"{entry.path}/{name}") for name in _VIRTUAL_ENV_MARKERS):
                yield os.symlink, entry.path  # it works only at its own path
            else:
                inside = list(_copy_steps(entry.path, mounts, depth + 1))
                if depth and len(inside) > _MAX_ENTRIES:
                    yield os.symlink, entry.path
                else:
                    yield from [(_make_directory, entry.path), *inside]


def _make_directory(source: str, target: str) -> None:
    os.mkdir(target, stat.S_IMODE(os.stat(source).st_mode) | stat.S_IRWXU)
