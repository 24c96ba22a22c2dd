"""Finds, signals and ends the tree of processes below this one."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from typing import Collection, Iterable, Iterator, Mapping, NamedTuple, NoReturn, Sequence

SIGNALLED = 128  # plus a signal's number, a shell's exit code for a process that it ended
UNKILLABLE_SECONDS = 60
CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_SUDO_SECONDS = 5
_STOP_SECONDS = 0.5
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_ARGUMENTS = slice(45, 47)  # of the fields after the name in /proc/PID/stat: where they lie


_pausing = threading.RLock()
_held: set[int] = set()  # stopped beyond a pause


class Process(NamedTuple):
    pid: int
    parent: int
    program: str
    is_zombie: bool = False


def rename(name: str) -> None:
    """So that neither `pkill python` nor `pkill -f python` in a job matches this process."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)
        with open("/proc/self/stat", "rb") as file:
            start, end = map(int, file.read().rpartition(b") ")[2].split()[_ARGUMENTS])
        ctypes.memmove(start, name.encode().ljust(end - start, b"\0"), end - start)


def adopt_orphans(name: str) -> None:
    """Keep daemons inside our tree."""
    rename(name)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextmanager
def leaving_orphans() -> Iterator[None]:
    """What is orphaned meanwhile goes to the keeper, and so is not among the job's processes."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(of: int | None = None, spare: Collection[int] = ()) -> list[Process]:
    """The processes below one, by default this one, parents first. None is in or below `spare`."""
    children: dict[int, list[Process]] = {}
    for process in _process_table():
        if process.pid not in spare:
            children.setdefault(process.parent, []).append(process)
    found = children.pop(of or os.getpid(), [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            pass
        except PermissionError:  # the job started it with `sudo`
            with suppress(OSError):
                kill = ["sudo", "-n", "kill", f"-{int(number)}", str(pid)]
                wait_for_exit(os.posix_spawnp("sudo", kill, os.environ), _SUDO_SECONDS)


@contextmanager
def paused() -> Iterator[None]:
    """Stop every process meanwhile. Signals that they get are then the first thing they see."""
    pids: list[int] = []
    with _pausing:
        try:
            while new := [process.pid for process in descendants() if process.pid not in pids]:
                send(new, signal.SIGSTOP)
                pids += new
                _wait_until_stopped(new)
            yield
        finally:
            send((pid for pid in reversed(pids) if pid not in _held), signal.SIGCONT)


def hold(pids: Iterable[int]) -> None:
    """Within `paused`: keep these stopped after it, in place of those that were kept so far."""
    kept = set(pids)
    _held.clear()
    _held.update(kept)


def held() -> set[int]:
    return set(_held)


def read(pid: int, name: str) -> bytes:
    """A file of /proc/PID. It is empty if the process is gone, or is not ours to look at."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def status(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status. There are none if it is gone, or this is not Linux."""
    with suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as file:
        return {name: value.strip() for name, _, value in (line.partition(":") for line in file)}
    return {}


def has_ended(pid: int) -> bool:
    if state := status(pid).get("State"):
        return state[0] == "Z"
    return sys.platform == "linux" or all(process.pid != pid for process in descendants())


def _wait_until_stopped(pids: list[int]) -> None:
    """A process first finishes the write that it is in."""
    deadline = time.monotonic() + _STOP_SECONDS
    for pid in pids:
        while status(pid).get("State", "T")[0] in "RSD" and time.monotonic() < deadline:
            time.sleep(0.001)


def become(command: Sequence[str], environment: Mapping[bytes, bytes]) -> NoReturn:
    for number in CATCHABLE_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.execve(command[0], list(command), environment)


def wait_for(pid: int) -> int:
    """Return a child's exit code as a shell would, and reap any orphan that ends meanwhile."""
    while True:
        ended, status = os.wait()
        if ended == pid:
            return exit_code(status)


def exit_code(status: int) -> int:
    return SIGNALLED + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def wait_for_exit(pid: int, seconds: float) -> bool:
    """For a child whose exit code does not matter, as another thread may be the one to reap it."""
    deadline = time.monotonic() + seconds
    with suppress(ChildProcessError):
        while not os.waitpid(pid, os.WNOHANG)[0]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
    return True


def wait_until_gone(seconds: float, spare: Collection[int] = ()) -> bool:
    deadline = time.monotonic() + seconds
    while _any_left() and (not spare or descendants(spare=spare)):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    return True


def signal_all(number: int, spare: Collection[int] = ()) -> None:
    send((process.pid for process in descendants(spare=spare)), number)


def kill_all(spare: Collection[int] = ()) -> bool:
    """False if some process outlasts it, as one stuck in a driver may."""
    deadline = time.monotonic() + UNKILLABLE_SECONDS
    while not wait_until_gone(0, spare):
        if time.monotonic() > deadline:
            return False
        signal_all(signal.SIGKILL, spare)
        wait_until_gone(0.05, spare)
    return True


if sys.platform == "linux":

    def _any_left() -> bool:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return False
        return True

    def _process_table() -> Iterable[Process]:
        for entry in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, ValueError), open(f"/proc/{entry}/stat", "rb") as file:
                head, _, tail = file.read().rpartition(b") ")
                state, parent, _ = tail.split(b" ", 2)
                program = os.fsdecode(head.partition(b"(")[2])
                with suppress(OSError):  # a script goes by its own name, not by its shell's
                    program = os.path.basename(os.readlink(f"/proc/{entry}/exe"))
                yield Process(int(entry), int(parent), program, state == b"Z")

else:
    import subprocess

    def _any_left() -> bool:
        return bool(descendants())

    def _process_table() -> Iterable[Process]:
        """Here orphans go to process 1, so those in our session are counted as our children."""
        command = ["/bin/ps", "-A", "-o", "pid=,ppid=,state=,comm="]
        listing = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
        for line in listing.stdout.splitlines():
            with suppress(OSError, ValueError):
                number, above, state, program = line.split(None, 3)
                pid, parent = int(number), int(above)
                ours = os.getsid(pid) == os.getsid(0) and pid not in (os.getpid(), os.getppid())
                if not state.startswith("Z") and pid != os.getpid():
                    parent = os.getpid() if ours and parent == 1 else parent
                    yield Process(pid, parent, os.path.basename(program))
