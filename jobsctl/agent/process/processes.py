"""Finds, signals and ends the tree of processes below this one."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from typing import Callable, Collection, Iterable, Iterator, Mapping, NamedTuple, NoReturn, Sequence

from jobsctl.agent.files import list_directory

SIGNALLED = 128  # plus a signal's number, a shell's exit code for a process that it ended
UNKILLABLE_SECONDS = 60
CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_SUDO_SECONDS = 5
_STOP_SECONDS = 0.5
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_ARGUMENTS = slice(45, 47)  # of the fields after the name in /proc/PID/stat: where they lie


_pause_lock = threading.RLock()
_kept_stopped: set[int] = set()  # these stay stopped after `paused`


class Process(NamedTuple):
    """An entry of the process table."""

    pid: int
    parent: int
    program: str
    is_zombie: bool = False


def rename(name: str) -> None:
    """Set this process's name, so that `pkill python` or `pkill -f python` in a job misses it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)
        start, end = map(int, read_proc("self", "stat").rpartition(b") ")[2].split()[_ARGUMENTS])
        ctypes.memmove(start, name.encode().ljust(end - start, b"\0"), end - start)


def adopt_orphans(name: str) -> None:
    """Take this name and become a subreaper, so that daemons stay below this process."""
    rename(name)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextmanager
def disowning_orphans() -> Iterator[None]:
    """Let the supervisor adopt what is orphaned meanwhile, so it is not taken for the job's."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(of: int | None = None, keep: Collection[int] = ()) -> list[Process]:
    """The processes below one, by default this one, parents first. None is in or below `keep`."""
    children: dict[int, list[Process]] = {}
    for process in _process_table():
        if process.pid not in keep:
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
    with _pause_lock:
        try:
            while new := [process.pid for process in descendants() if process.pid not in pids]:
                send(new, signal.SIGSTOP)
                pids += new
                # A process first finishes the write that it is in.
                wait_until(lambda: not any(map(_is_active, new)), _STOP_SECONDS, 0.001)
            yield
        finally:
            send((pid for pid in reversed(pids) if pid not in _kept_stopped), signal.SIGCONT)


def keep_stopped(pids: Collection[int]) -> None:
    """Within `paused`, set which processes stay stopped after it."""
    _kept_stopped.clear()
    _kept_stopped.update(pids)


def kept_stopped() -> set[int]:
    return set(_kept_stopped)


def read_proc(pid: int | str, name: str) -> bytes:
    """Read a file of /proc/PID. It is empty if the process is gone or belongs to another user."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def status(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status. There are none if it is gone, or this is not Linux."""
    lines = read_proc(pid, "status").decode(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def open_files(pid: int) -> Iterator[tuple[str, str]]:
    """Each file descriptor of a process, with the path, pipe or socket that it refers to."""
    with suppress(PermissionError):
        for descriptor in list_directory(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError, ProcessLookupError):
                yield descriptor, os.readlink(f"/proc/{pid}/fd/{descriptor}")


def has_ended(pid: int) -> bool:
    if state := status(pid).get("State"):
        return state[0] == "Z"
    return sys.platform == "linux" or all(process.pid != pid for process in descendants())


def _is_active(pid: int) -> bool:
    return status(pid).get("State", "T")[0] in "RSD"


def exec_command(command: Sequence[str], environment: Mapping[bytes, bytes]) -> NoReturn:
    """Replace this process with a command, with default signal handling."""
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
    """Wait for a child to exit. There is no exit code, as another thread may reap it."""
    with suppress(ChildProcessError):
        return wait_until(lambda: os.waitpid(pid, os.WNOHANG)[0], seconds)
    return True


def wait_until_gone(seconds: float, keep: Collection[int] = ()) -> bool:
    """Wait until no descendant is left outside `keep`. False on timeout."""
    return wait_until(lambda: not _any_left() or (keep and not descendants(keep=keep)), seconds)


def signal_all(number: int, keep: Collection[int] = ()) -> None:
    send((process.pid for process in descendants(keep=keep)), number)


def kill_all(keep: Collection[int] = ()) -> bool:
    """Kill every descendant outside `keep`. False if one survives, as when stuck in a driver."""

    def kill() -> bool:
        signal_all(signal.SIGKILL, keep)
        return wait_until_gone(0.05, keep)

    return wait_until_gone(0, keep) or wait_until(kill, UNKILLABLE_SECONDS, 0)


if sys.platform == "linux":

    def _any_left() -> bool:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            return True
        return False

    def _process_table() -> Iterable[Process]:
        for entry in filter(str.isdigit, os.listdir("/proc")):
            with suppress(ValueError):  # it is gone
                head, _, tail = read_proc(entry, "stat").rpartition(b") ")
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


def wait_until(condition: Callable[[], object], timeout: float, interval: float = 0.01) -> bool:
    """Call `condition` until it holds, at least once. False if the timeout came first."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval)
    return True
