"""The directory that is at one path in all of a task's attempts, on whatever machine.

Checkpoints name their own directory, in links and in Lightning's state, and a node's home is not
the same from one machine to the next. So the checkpoint directory is in here. It is a real
directory, not a link, as Lightning resolves links. With `job.checkpoint_dir`, so is the workdir.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from contextlib import suppress
from typing import Callable

from jobsctl.agent.options import Options
from jobsctl.agent.workspace import private_view
from jobsctl.agent.workspace.cleanup import OWNER, locked, remove_job_directory, remove_tree
from jobsctl.agent.workspace.paths import WORKDIR, Workspace
from jobsctl.protocol.messages import AttemptSpec
from jobsctl.protocol.node_layout import JOB_DIRECTORY, is_alive

_SHARED_BASE = "/var/tmp/jobsctl"
_PRIVATE_BASE = "job-directories"  # in the agent's directory
_CHECKPOINT, _WORKDIR = "checkpoint", "sky_workdir"
_STAND_IN = "checkpoint-of-setup"
_HANDOVER_SECONDS = 10  # for the node of the attempt before to be removed


class JobDirectory:
    """One node's claim on the directory. On a shared host, the node before may still have it."""

    def __init__(self, spec: AttemptSpec, options: Options, workspace: Workspace) -> None:
        self._workspace = workspace
        self._is_host_shared = options.is_host_shared
        self._in_workdir = spec.checkpoint_dir
        self._base = self._visible_base = _find_base()
        self._name = spec.job_directory
        self.is_claimed = False
        self._has_workdir = False
        if spec.ranks_before and self._is_host_shared:
            os.makedirs(_PRIVATE_BASE, exist_ok=True)
            # For any other user it would take a user namespace, in which `sudo` does not work.
            if os.geteuid() == 0 and private_view.add(_PRIVATE_BASE, self._base):
                self._base = os.path.abspath(_PRIVATE_BASE)
            else:
                self._name += f"-{spec.ranks_before}"

    @property
    def checkpoint(self) -> str:
        """The checkpoint directory as the agent sees it, once this is claimed."""
        if self._in_workdir:
            return f"{self._workspace.locate(WORKDIR)}/{self._in_workdir}"
        return f"{os.path.abspath(JOB_DIRECTORY)}/{_CHECKPOINT}"

    @property
    def visible_checkpoint(self) -> str:
        """The checkpoint directory as the job sees it."""
        inside = f"{_WORKDIR}/{self._in_workdir}" if self._in_workdir else _CHECKPOINT
        return f"{self._visible_base}/{self._name}/{inside}"

    @property
    def visible_workdir(self) -> str | None:
        """Set once the workdir is in here."""
        return f"{self._visible_base}/{self._name}/{_WORKDIR}" if self._has_workdir else None

    def checkpoint_for_setup(self) -> str:
        """While the node before has the directory, `setup` must not write in it."""
        if self.is_claimed:
            return self.visible_checkpoint
        if self._in_workdir:
            return self.checkpoint
        os.makedirs(_STAND_IN, exist_ok=True)
        return os.path.abspath(_STAND_IN)

    def clear_checkpoint(self) -> None:
        """A link that the job has put in its place is removed, not followed."""
        remove_tree(os.path.realpath(self.checkpoint) if self._is_ours() else self.checkpoint)

    def try_claim(self) -> bool:
        if not self.is_claimed:
            with locked(self._base):
                self.is_claimed = self._take_over()
        if self.is_claimed:
            self._fill()
        return self.is_claimed

    def claim(self, say: Callable[[str], None]) -> None:
        """For when no earlier attempt can be running. Only another job may then still have it."""
        deadline, wanted = time.monotonic() + _HANDOVER_SECONDS, self.visible_checkpoint
        while not self.try_claim():
            if time.monotonic() < deadline:
                time.sleep(0.005)
            else:
                self._name += "+"
        if (path := self.visible_checkpoint) != wanted:
            say(f"another job has {wanted}, so the checkpoint directory is {path}")
        if not self._is_ours():
            place = os.path.realpath(self.checkpoint)
            raise OSError(f"the checkpoint directory leads to {place}, which a restore would empty")
        # No sooner: `setup` may make it itself, or clone into an empty workdir.
        os.makedirs(os.path.realpath(self.checkpoint), exist_ok=True)

    def prepare_for_run(self) -> None:
        """Once it is claimed, bring in what `setup` has made elsewhere."""
        path, home = f"{self._base}/{self._name}", self._workspace.locate("~")
        if os.path.isdir(_STAND_IN) and not os.path.islink(_STAND_IN):
            for name in os.listdir(_STAND_IN):
                shutil.move(f"{_STAND_IN}/{name}", f"{self.checkpoint}/{name}")
            os.rmdir(_STAND_IN)
            os.symlink(self.checkpoint, _STAND_IN)
        if self._in_workdir:
            self._move_workdir(f"{path}/{_WORKDIR}")
            for name in os.listdir(home):  # so that ../data still leads to ~/data
                with suppress(FileExistsError):
                    os.symlink(f"{home}/{name}", f"{path}/{name}")

    def _take_over(self) -> bool:
        path, node = f"{self._base}/{self._name}", os.getcwd()
        for name in os.listdir(self._base):
            with suppress(OSError):
                _remove_if_abandoned(f"{self._base}/{name}")
        with suppress(FileNotFoundError):
            owner = os.readlink(f"{path}/{OWNER}")
            if owner != node and is_alive(owner):
                return False
            remove_job_directory(path)
        with suppress(FileNotFoundError):
            os.remove(JOB_DIRECTORY)
        os.symlink(path, JOB_DIRECTORY)
        os.mkdir(path, 0o755)
        os.symlink(node, f"{path}/{OWNER}")
        # systemd-tmpfiles deletes old files in /var/tmp, but not under a locked directory.
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
        return True

    def _fill(self) -> None:
        path, home = f"{self._base}/{self._name}", self._workspace.locate("~")
        if self._in_workdir:
            with suppress(FileExistsError):  # until `run`, for a `setup` that uses the variable
                os.symlink(self._workspace.locate(WORKDIR), f"{path}/{_WORKDIR}")
            return
        if not os.path.lexists(self.checkpoint) and _is_on_smaller_disk(path, home):
            place = self._on_other_disk()
            os.symlink(place, self.checkpoint)
            remove_tree(place)
            os.mkdir(place, 0o700 if self._is_host_shared else 0o755)
        os.makedirs(os.path.realpath(self.checkpoint), exist_ok=True)

    def _move_workdir(self, target: str) -> None:
        workdir, self._has_workdir = self._workspace.locate(WORKDIR), True
        if os.path.islink(workdir) and os.readlink(workdir) == target:
            return
        remove_tree(target)
        try:
            os.rename(workdir, target)
        except OSError:  # it is on another disk
            os.symlink(workdir, target)
        else:
            os.symlink(target, workdir)

    def _is_ours(self) -> bool:
        """False if a link makes the checkpoint directory one of the host's user's own."""
        ours = [self._workspace.locate("~"), self._workspace.locate(WORKDIR), os.getcwd()]
        ours += [f"{self._base}/{self._name}", self._on_other_disk()]
        inside = tuple(os.path.join(os.path.realpath(each), "") for each in ours)
        return not self._is_host_shared or f"{os.path.realpath(self.checkpoint)}/".startswith(
            inside
        )

    def _on_other_disk(self) -> str:
        beside = (
            os.path.dirname(os.getcwd()) if self._is_host_shared else self._workspace.locate("~")
        )
        return f"{beside}/.checkpoint-{self._name}"


def _find_base() -> str:
    """A directory that only this user can write to. The first is the same for most nodes."""
    for base in (_SHARED_BASE, f"{_SHARED_BASE}-{os.geteuid()}"):
        with suppress(OSError):
            os.makedirs(base, 0o700, exist_ok=True)
            info = os.lstat(base)
            if (
                info.st_uid == os.geteuid()
                and not info.st_mode & 0o022
                and os.access(base, os.W_OK)
            ):
                return base
    os.makedirs(_PRIVATE_BASE, exist_ok=True)  # as in a pod whose root is read-only
    return os.path.abspath(_PRIVATE_BASE)


def _remove_if_abandoned(path: str) -> None:
    """Its node is gone without having been removed, as when a home is deleted by hand."""
    if not os.path.isdir(f"{path}/{OWNER}"):
        with locked(path, wait=False):  # or a mount only hides its node
            remove_job_directory(path)


def _is_on_smaller_disk(path: str, home: str) -> bool:
    if os.stat(path).st_dev == os.stat(home).st_dev:
        return False
    return shutil.disk_usage(path).free < shutil.disk_usage(home).free / 2
