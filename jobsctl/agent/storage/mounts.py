"""Copies and mounts buckets with rclone, and sees that what was written to them arrives."""

from __future__ import annotations

import json
import os
import shutil
import time
from contextlib import suppress
from typing import Callable, NamedTuple

from jobsctl.agent.process import processes
from jobsctl.agent.storage.mount_table import REMOTE, detach_under, is_bucket
from jobsctl.agent.workspace.paths import empty
from jobsctl.protocol.node_layout import MOUNTED

_MOUNT_SECONDS = 60
_UPLOAD_TRIES = 3
_FILES_NAMED = 5
_DELAY = "--vfs-write-back="
_SOON = f"{_DELAY}1s"
_KERNEL_CACHE_SECONDS = 1
# rclone must outlive the job's processes, but not the agent. A line of input makes it forget what
# it knows of the bucket, and the input's end kills it.
_SUPERVISE = """exec 3<&0
{
  "$@" 3<&- &
  rclone=$!
  { while read _; do kill -HUP $rclone; done; kill -KILL 0; } <&3 &
  wait $rclone
  : >"$0"
} &"""


class Mount(NamedTuple):
    destination: str
    url: str
    source: str  # as rclone names it
    is_copy: bool
    flags: list[str]
    settings: dict[str, str]  # of rclone's remote; they go in its environment
    hidden: str | None  # an object of ours


class Attachment:
    """One bucket at one place, for one attempt."""

    def __init__(self, mount: Mount, place: str, number: int) -> None:
        self._mount = mount
        self._place = place
        self._state = os.path.abspath(f"{MOUNTED}/{number}")
        self._lifeline: int | None = None

    def attach(self, output: int) -> None:
        os.makedirs(self._state, exist_ok=True)
        empty(self._state)
        if not self._mount.is_copy:
            self._start(self._mount.flags)
            return
        arguments = ["copyto", self._mount.source, self._place, "--transfers=16", "--fast-list"]
        to_output = [(os.POSIX_SPAWN_DUP2, output, stream) for stream in (1, 2)]
        command = self._command(arguments)
        pid = os.posix_spawn(command[0], command, self._environment(), file_actions=to_output)
        if processes.wait_for(pid):
            raise OSError(f"rclone could not copy {self._mount.url}")
        if not os.path.exists(self._place):
            if not self._mount.hidden:
                raise OSError(f"there is nothing at {self._mount.url}")
            os.makedirs(self._place)

    def refresh(self) -> None:
        """Show what others have written since it was mounted."""
        if self._lifeline is not None:
            os.write(self._lifeline, b"\n")
            time.sleep(_KERNEL_CACHE_SECONDS)

    def detach(self, give_up: Callable[[], object]) -> None:
        """Wait for the uploads. It raises if any file does not arrive."""
        if self._lifeline is None:
            return
        # With a delay of the job's own it may not send for long, and with none it tries only once.
        has_delay = any(flag.startswith(_DELAY) for flag in self._mount.flags)
        if self._unsent() and (has_delay or self._has_ended()):
            self._stop()
            with suppress(OSError):  # a new rclone takes up what is in the cache
                self._start([*self._mount.flags, _SOON])
        failures = self._failures()
        while (unsent := self._unsent()) and not (give_up() or self._has_ended()):
            if self._failures() - failures >= _UPLOAD_TRIES * len(unsent):
                break
            time.sleep(0.05)
        self._stop()
        if unsent:
            files = ", ".join(sorted(unsent)[:_FILES_NAMED]) + "..." * (len(unsent) > _FILES_NAMED)
            raise OSError(f"not written to {self._mount.url}: {files} ({self._complaint()})")
        empty(self._state)

    def _complaint(self) -> str:
        with suppress(OSError, IndexError):
            return self._log().splitlines()[-1]
        return "rclone reports no error"

    def _start(self, flags: list[str]) -> None:
        detach_under(self._place)
        os.makedirs(self._place, exist_ok=True)
        place = os.path.realpath(self._place)
        for name in ("ended", "place"):
            with suppress(FileNotFoundError):
                os.remove(f"{self._state}/{name}")
        os.symlink(place, f"{self._state}/place")
        arguments = ["mount", self._mount.source, place, f"--cache-dir={self._state}", _SOON]
        arguments += ["--allow-non-empty", "--dir-cache-time=10s", "--file-perms=0777", *flags]
        command = ["sh", "-c", _SUPERVISE, f"{self._state}/ended", *self._command(arguments)]
        lifeline, self._lifeline = os.pipe()
        log = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        streams = [
            (os.POSIX_SPAWN_DUP2, lifeline, 0),
            (os.POSIX_SPAWN_OPEN, 1, f"{self._state}/log", log, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        with processes.leaving_orphans():
            environment = self._environment()
            pid = os.posix_spawnp("sh", command, environment, file_actions=streams, setpgroup=0)
            processes.wait_for_exit(pid, _MOUNT_SECONDS)
        os.close(lifeline)
        deadline = time.monotonic() + _MOUNT_SECONDS
        try:
            while not is_bucket(place):
                if self._has_ended() or time.monotonic() > deadline:
                    raise OSError
                time.sleep(0.02)
            os.listdir(place)  # only now does rclone ask the store
        except OSError:
            raise OSError(f"cannot mount {self._mount.url}: {self._complaint()}") from None

    def _stop(self) -> None:
        if self._lifeline is not None:
            lifeline, self._lifeline = self._lifeline, None
            try:
                detach_under(self._place)
            finally:
                os.close(lifeline)

    def _command(self, arguments: list[str]) -> list[str]:
        rclone = shutil.which("rclone")
        if not rclone:
            raise OSError(f"{self._mount.url} needs rclone, which is not on the node's PATH")
        hide = [f"--exclude=/{self._mount.hidden}"] if self._mount.hidden else []
        return [rclone, *arguments, *hide, f"--config={os.devnull}"]

    def _environment(self) -> dict[str, str]:
        settings = self._mount.settings.items()
        return {**os.environ, **{f"RCLONE_CONFIG_{REMOTE}_{k}".upper(): v for k, v in settings}}

    def _unsent(self) -> list[str]:
        """rclone keeps a note beside each cached file."""
        unsent = []
        for directory, _, names in os.walk(f"{self._state}/vfsMeta"):
            for name in names:
                with suppress(FileNotFoundError), open(f"{directory}/{name}", "rb") as note:
                    try:
                        is_dirty = json.load(note)["Dirty"]
                    except ValueError:  # it is being written
                        is_dirty = True
                    if is_dirty:
                        unsent.append(name)
        return unsent

    def _has_ended(self) -> bool:
        return os.path.exists(f"{self._state}/ended")

    def _failures(self) -> int:
        return self._log().count("failed to upload try #")

    def _log(self) -> str:
        with open(f"{self._state}/log", errors="replace") as log:
            return log.read()
