"""Finds which of a job's processes should get its preemption signal first.

That is the one that saves. Its launcher, its data-loader workers and the filters in its pipe would
die of the signal or kill it, so they get none until it has finished.
"""

from __future__ import annotations

import os
import signal
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import Collection, Iterator

from jobsctl.agent.process import processes

_SHELLS = {"bash", "sh", "dash", "zsh", "ksh", "ash", "busybox"}
# These handle signals only to pass them on, or to end what they started.
_LAUNCHERS = {
    *("torchrun", "torch.distributed.run", "torch.distributed.launch", "pt_elastic"),
    *("accelerate", "accelerate-launch", "accelerate.commands.launch", "conda", "mamba"),
    *("deepspeed", "deepspeed.launcher.launch", "horovodrun", "composer", "micromamba"),
    *("mpirun", "mpiexec", "orterun", "prterun", "orted", "prted", "srun", "make", "parallel"),
    *("uv", "poetry", "pixi", "npm", "timeout", "sudo", "su", "tini", "dumb-init", "script"),
}
_DATA_LOADER_WORKER = "pt_data_worker"  # the name that PyTorch gives them
_SERVICES = {"raylet", "gcs_server"}  # other nodes' trainers need them, and all below them


class Member:
    """One of the job's processes, with what /proc says of it."""

    def __init__(self, process: processes.Process) -> None:
        self.pid = process.pid
        self.program = process.program
        self.parent: Member | None = None
        self.children: list[Member] = []

    @property
    def is_shell(self) -> bool:
        return self.program in _SHELLS

    @property
    def is_service(self) -> bool:
        """Such as Ray's daemons, or the `ray start --block` that would end them."""
        starts_ray = not self.is_shell and "start" in self._arguments[1:3]
        return self.program in _SERVICES or (
            starts_ray and any(child.program in _SERVICES for child in self.children)
        )

    @property
    def is_named_launcher(self) -> bool:
        return not _LAUNCHERS.isdisjoint((self.program, self._status.get("Name"), self._command))

    @property
    def is_in_background(self) -> bool:
        """A shell starts `command &` with these signals ignored."""
        return self._has("SigIgn", signal.SIGINT) and self._has("SigIgn", signal.SIGQUIT)

    @property
    def can_be_held(self) -> bool:
        """Whether it can be stopped while its children work, as it serves them nothing."""
        links = (link for _, link in self._descriptors())
        is_connected = any(link.startswith(("socket:", "/dev/pt")) for link in links)
        return self._status.get("Threads") == "1" and (self.is_shell or not is_connected)

    def pipes(self, *descriptors: str) -> set[str]:
        """The pipes that are open as these descriptors."""
        links = (link for descriptor, link in self._descriptors() if descriptor in descriptors)
        return {link for link in links if link.startswith("pipe:")}

    def handles(self, number: int) -> bool:
        is_worker = self._status.get("Name") == _DATA_LOADER_WORKER
        if not self._status:  # without /proc, any command may
            return bool(self.parent and self.parent.is_shell) or self.is_shell
        return (self._has("SigCgt", number) or self._has("SigBlk", number)) and not is_worker

    def launches(self, other: Member, waiting: Collection[int]) -> bool:
        """Whether it is there to run the other, and not the other to help it."""
        if self.is_named_launcher:
            return True
        if self.pid in waiting:  # but a trainer with forked workers may wait for some tool
            are_all_forks = all(child._arguments == self._arguments for child in self.children)
            if are_all_forks or other._arguments != self._arguments:
                return True
        is_told_to = other._command != self._command and any(
            os.path.basename(argument) == other._command for argument in self._arguments[1:]
        )
        return bool(other._command) and is_told_to

    def is_rank_beside(self, other: Member) -> bool:
        """As with `multiprocessing.spawn`, or where Lightning starts the script for each GPU."""
        if "--multiprocessing-fork" in other._arguments:
            return True
        is_forked = other._arguments == self._arguments and other._environment == self._environment
        return other._command == self._command and not is_forked and b"RANK=" in other._environment

    def ancestors(self) -> Iterator[Member]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()

    def subtree(self) -> list[Member]:
        """Itself and all below it, but for services."""
        members = [] if self.is_service else [self]
        for member in members:
            members += (child for child in member.children if not child.is_service)
        return members

    @cached_property
    def _status(self) -> dict[str, str]:
        return processes.status(self.pid)

    @cached_property
    def _arguments(self) -> list[str]:
        return os.fsdecode(processes.read(self.pid, "cmdline")).rstrip("\0").split("\0")

    @cached_property
    def _environment(self) -> bytes:
        return processes.read(self.pid, "environ")

    @cached_property
    def _command(self) -> str:
        """The program's name or, for Python, that of its script or module."""
        first, *rest = self._arguments
        if os.path.basename(first).startswith("python"):
            first = next((argument for argument in rest if not argument.startswith("-")), first)
        return os.path.basename(first)

    def _has(self, mask: str, number: int) -> bool:
        return bool(int(self._status.get(mask, "0"), 16) >> (number - 1) & 1)

    def _descriptors(self) -> Iterator[tuple[str, str]]:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{self.pid}/fd"):
                yield descriptor, os.readlink(f"/proc/{self.pid}/fd/{descriptor}")


def members(spare: Collection[int]) -> dict[int, Member]:
    """The job's living processes by their ids, parents first."""
    listed = [process for process in processes.descendants(spare=spare) if not process.is_zombie]
    found = {process.pid: Member(process) for process in listed}
    children = defaultdict(list)
    for process in listed:
        found[process.pid].parent = found.get(process.parent)
        children[process.parent].append(found[process.pid])
    for pid, member in found.items():
        member.children = children[pid]
    return found


def kill_services(everyone: Collection[Member]) -> None:
    """Once no rank needs them. Asked to end, Ray's would drain for half a minute."""
    doomed = (m for m in everyone if any(each.is_service for each in (m, *m.ancestors())))
    processes.send([member.pid for member in doomed], signal.SIGKILL)


def waiting_for_children(pids: Collection[int]) -> set[int]:
    """Those that are blocked in `wait`. It must be asked before they are paused."""
    return {pid for pid in pids if processes.read(pid, "wchan") == b"do_wait"}


def waits_for_pipe(pid: int) -> bool:
    return processes.read(pid, "wchan").endswith((b"pipe_write", b"pipe_read", b"pipe_wait"))


def savers(
    top: Member, number: int, signalled: Collection[int], waiting: Collection[int]
) -> list[Member]:
    """The processes at or below `top` that are next to get the signal."""
    if top.is_service:
        return []
    below = [saver for child in top.children for saver in savers(child, number, signalled, waiting)]
    if top.pid in signalled or not top.handles(number):
        return below
    if below and (top.is_shell or any(top.launches(saver, waiting) for saver in below)):
        return below
    return [top, *(saver for saver in below if top.is_rank_beside(saver))]


def without_filters(candidates: list[Member], everyone: Collection[Member]) -> list[Member]:
    """Leave out those that read another's output. `sort` and `pv` have handlers too."""
    if len(candidates) < 2:
        return candidates
    inputs = {member: member.pipes("0") for member in everyone}
    filters: set[Member] = set()
    for candidate in candidates:
        chain = [candidate, *candidate.ancestors()]
        for writer in chain:
            outputs = writer.pipes("1", "2")
            readers = [m for m in everyone if inputs[m] & outputs and m not in chain]
            filters.update(readers)
            chain += readers
    return [candidate for candidate in candidates if candidate not in filters] or candidates


def foreground_of(shell: Member) -> list[Member]:
    """What must end before a shell runs its trap."""
    commands = (c for c in shell.children if shell.is_in_background or not c.is_in_background)
    return [member for command in commands for member in command.subtree()]
