"""Detects a script's crashes and OOM kills, also those that its exit code does not show."""

from __future__ import annotations

import os
import re
import signal
from contextlib import suppress

from jobsctl.agent.process.processes import SIGNALLED

OUT_OF_MEMORY = "out of memory"
_CRASHES = {
    signal.SIGSEGV: "Segmentation fault",
    signal.SIGBUS: "Bus error",
    signal.SIGILL: "Illegal instruction",
    signal.SIGFPE: "Floating point exception",
    signal.SIGABRT: "Aborted",
    signal.SIGKILL: "Killed",
}
# What bash prints for a command, and our preamble for the commands of a pipeline.
_PHRASES = {
    phrase.encode(): number for number, text in _CRASHES.items() for phrase in (text, number.name)
}
_REPORT = re.compile(
    rb"(?:: line \d+: +\d+ |\n +\d+ |a command of this pipeline was ended by )(%s)"
    % b"|".join(_PHRASES)
)
# How programs say that a file is not there, or ends too soon.
_MISSING_FILE = re.compile(r"No such file|NotFound|not found|does ?n.t exist|(Can|Could) ?n.t find")
_RELATIVE_FILE = re.compile(r"\S+: [^/]\S*: No such file.*|.*No such file or directory: '[^/].*")
_TRUNCATED = re.compile(r"^[\w.]*(EOFError|JSONDecodeError)|data was truncated|nexpected (EOF|end)")
_EMPTY_LISTING = re.compile(r"(glob|listdir|iterdir)\(.*\n(.*\n)?(IndexError|StopIter|.* empty)")
_CGROUP_V1 = "/sys/fs/cgroup/memory"
# A container's own under cgroup v2 and v1, and then the host's.
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", f"{_CGROUP_V1}/memory.oom_control", "/proc/vmstat")
_LAST_LINES = 3
_TAIL_SIZE = 16384


class Crashes:
    """A detector of crashes, from an attempt's output and the kernel's count of OOM kills."""

    def __init__(self, is_host_shared: bool) -> None:
        self._is_host_shared = is_host_shared
        self._kills = _out_of_memory_kills()
        self._signal: signal.Signals | None = None
        self._tail = b""

    def read(self, output: bytes) -> None:
        self._tail = (self._tail + output[-_TAIL_SIZE:])[-_TAIL_SIZE:]
        if b": line " in output and (reports := _REPORT.findall(output)):
            self._signal = _PHRASES[reports[-1]]

    def blames_checkpoint(self, directories: list[str]) -> bool:
        """Whether the output says that a file is missing from one of these, or truncated."""
        lines = self._tail.decode(errors="replace").splitlines()
        missing = filter(_MISSING_FILE.search, lines)
        if any(f"{directory}/" in line for line in missing for directory in directories):
            return True
        # An error that names no directory counts only if it is what ended the script.
        last = lines[-_LAST_LINES:]
        if _EMPTY_LISTING.search("\n".join(last)):
            return True
        return any(_RELATIVE_FILE.fullmatch(line) or _TRUNCATED.search(line) for line in last)

    def describe(self, exit_code: int | None) -> str | None:
        """Describe the crash for the job's log, or return None if there was none."""
        own = (exit_code or 0) - SIGNALLED
        number = signal.Signals(own) if own in _CRASHES else self._signal
        # On a shared host, the kernel may have killed somebody else's process.
        may_be_ours = number is signal.SIGKILL or (
            not number and (exit_code or not self._is_host_shared)
        )
        if may_be_ours and _out_of_memory_kills() > self._kills:
            return OUT_OF_MEMORY
        if number is signal.SIGKILL:
            return None if self._signal is None else "a command was killed by SIGKILL"
        return f"a command crashed: {_CRASHES[number].lower()}, {number.name}" if number else None


def _out_of_memory_kills() -> int:
    for path in _OOM_COUNTERS:
        # Only the host's root cgroup has a release_agent, and it counts no kill in those below it.
        if path.startswith(f"{_CGROUP_V1}/") and os.path.exists(f"{_CGROUP_V1}/release_agent"):
            continue
        with suppress(OSError), open(path) as file:
            if counts := re.findall(r"^oom_kill (\d+)", file.read(), re.MULTILINE):
                return int(counts[0])
    return 0
