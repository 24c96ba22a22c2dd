"""Ends an attempt's processes early, in the way that its cause calls for."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import ExitStack, suppress
from typing import Callable, Collection, Protocol

from jobsctl.agent.checkpoint.activity import SHORT_SETTLE_SECONDS
from jobsctl.agent.checkpoint.watcher import Watcher
from jobsctl.agent.process import processes, shell, signal_targets
from jobsctl.agent.process.hooks import run_hooks
from jobsctl.agent.process.signal_targets import Member
from jobsctl.protocol.messages import AttemptSpec

_POLL_SECONDS = 0.02
_LONGEST_WAIT_FOR_QUIET = 2
_DRAIN_SECONDS = 0.5  # for filters such as `tee`, which end with their input


class Job(Protocol):
    """What a stopper needs to know of its attempt."""

    script_pid: int | None
    watcher: Watcher | None

    def spared(self) -> Collection[int]:
        """The processes of `setup` that are to live on."""

    def wait_for_peers(self, until: Callable[[], bool]) -> None:
        """Say that this rank needs no other, and wait until no other needs it."""


class Stopper:
    """Signals the job's processes in turn. Whatever is left at `kill_at` is killed."""

    def __init__(self, spec: AttemptSpec, output: int, job: Job) -> None:
        self.is_gentle = False
        self.signal = signal.Signals[spec.preemption_signal] if spec.preemption_signal else None
        self._job = job
        self._spec = spec
        self._output = output
        self._kill_at = float("inf")
        self._signalled: set[int] = set()
        self._waiting: set[int] = set()  # for their children, just before the last pause
        self._signalling = threading.Thread()
        self._finished = False
        self._changed = threading.Condition()
        with suppress(FileNotFoundError):
            os.remove(shell.STOP_MARKER)

    def allow(self, seconds: float) -> None:
        with self._changed:
            self._kill_at = min(self._kill_at, time.monotonic() + seconds)
            self._changed.notify_all()

    def begin(self, *, gently: bool, hook_event: str | None) -> None:
        """Gently, the job gets its own signal and the time to save. Otherwise all get SIGTERM."""
        self.is_gentle = gently
        with suppress(OSError), open(shell.STOP_MARKER, "w") as marker:
            marker.write(str(time.time() + self._seconds_left()))
        self._signalling = threading.Thread(target=self._stop, args=(hook_event,), daemon=True)
        self._signalling.start()
        threading.Thread(target=self._kill_when_due, daemon=True).start()

    def is_overdue(self, by: float) -> bool:
        return self._seconds_left() < -by

    def wait(self) -> None:
        """Return once no process is left. Until `kill_at`, they may be saving their work."""
        self._signalling.join()
        while not processes.wait_until_gone(1, self._job.spared()):
            if self.is_overdue(processes.UNKILLABLE_SECONDS):
                break
        with self._changed:
            self._finished = True
            self._changed.notify_all()

    def _stop(self, hook_event: str | None) -> None:
        if hook_event:
            # Hooks get half of the time at most: the job must be left some to save in.
            run_hooks(self._spec, hook_event, self._output, self._seconds_left() / 2)
            # A job that has said how long it needs to save works on until it must.
            lead = self._spec.preemption_lead
            self._wait(lambda: not lead or self._seconds_left() <= lead or not self._members())
        if not self.is_gentle:
            with self._paused():
                signal_targets.kill_services(self._members().values())
                processes.signal_all(signal.SIGTERM, self._job.spared())
        elif self.signal and self._spec.serves_pool:  # its slots look after their own jobs
            processes.send(filter(None, [self._job.script_pid]), self.signal)
        elif self.signal:
            try:
                self._signal_in_turn(self.signal)
            finally:
                with processes.paused():
                    processes.hold(())

    def _signal_in_turn(self, number: int) -> None:
        with self._paused_between_writes():
            original = set(self._members())
            savers = self._signal_savers(number, of_script=True)
        while savers:
            self._wait_for_savers(savers, number)
            with self._paused():
                savers = self._signal_savers(number, of_script=True)
        if not self._members():
            return
        # Daemons come last, as the other ranks may need them to save. But one may be the trainer.
        tops = [member for member in self._members().values() if not member.parent]
        may_save = any(signal_targets.savers(top, number, self._signalled, ()) for top in tops)
        reserve = self._seconds_left() / 2 if may_save else 0
        self._job.wait_for_peers(lambda: self._seconds_left() <= reserve)
        while True:
            with self._paused_between_writes():
                savers = self._signal_savers(number, of_script=False)
            if not savers:
                break
            self._wait_for_savers(savers, number)
        self._wait(lambda: not self._members(), _DRAIN_SECONDS)
        with self._paused():
            # What a handler started and left behind may be finishing its save.
            rest = (m for m in self._members().values() if m.pid in original)
            pids = {m.pid for top in rest for m in (top, *top.subtree())}
            processes.send(pids, signal.SIGTERM)

    def _signal_savers(self, number: int, *, of_script: bool) -> list[int]:
        """While the job is paused: signal those whose turn it is, and return them."""
        members = self._members()
        script = members.get(self._job.script_pid or 0)
        tops = [m for m in members.values() if not m.parent and (m is script or not of_script)]
        found = (signal_targets.savers(top, number, self._signalled, self._waiting) for top in tops)
        savers = signal_targets.without_filters(
            [s for each in found for s in each], members.values()
        )
        if script and not savers and script.pid not in self._signalled:
            savers = [script]
        services = [member for member in members.values() if member.is_service]
        if services and all(saver.is_shell for saver in savers):
            if not of_script:
                signal_targets.kill_services(members.values())
            elif any(script in set(service.ancestors()) for service in services):
                savers = []  # the script runs them in the foreground, and ends with them
        targets = [
            m for s in savers for m in (s, *(signal_targets.foreground_of(s) if s.is_shell else ()))
        ]
        # Held until their turn, they start no further command: `train && publish` must not publish.
        above = {each for saver in savers for each in saver.ancestors()} - set(savers)
        processes.hold(each.pid for each in above if each.can_be_held)
        self._send(targets, number)
        return [saver.pid for saver in savers]

    def _wait_for_savers(self, savers: list[int], number: int) -> None:
        """If they do not end in half of the time, one that was passed over may be the real one."""

        is_holding = True

        def have_ended() -> bool:
            nonlocal is_holding
            if is_holding and any(map(signal_targets.waits_for_pipe, savers)):
                is_holding = False  # one that is held may be at the other end
                with processes.paused():
                    processes.hold(pid for pid in processes.held() if pid in self._waiting)
            return all(map(processes.has_ended, savers))

        watcher = self._job.watcher
        self._wait(have_ended, self._seconds_left() / 2)
        self._wait(lambda: have_ended() or not (watcher and watcher.is_saving()))
        if not have_ended():
            with self._paused():
                everyone = (
                    m for t in self._members().values() if not t.parent for m in t.subtree()
                )
                self._send(
                    [m for m in everyone if m.handles(number) and not m.is_named_launcher], number
                )
                processes.hold(())
        self._wait(have_ended)

    def _send(self, targets: list[Member], number: int) -> None:
        pids = [pid for pid in dict.fromkeys(m.pid for m in targets) if pid not in self._signalled]
        self._signalled.update(pids)
        processes.send(pids, number)

    def _paused_between_writes(self) -> ExitStack:
        """Pause the job when it is not writing a checkpoint, or once half of the time is gone."""
        watcher, reserve = self._job.watcher, self._seconds_left() / 2
        quiet_by = time.monotonic() + _LONGEST_WAIT_FOR_QUIET

        def is_good_moment() -> bool:
            if not watcher or self._seconds_left() <= reserve or not self._members():
                return True
            is_saving, now = watcher.is_saving(), time.monotonic()
            is_quiet = now - watcher.selector.changed_at >= SHORT_SETTLE_SECONDS
            return not is_saving and (is_quiet or now >= quiet_by)

        while True:
            self._wait(is_good_moment)
            with ExitStack() as pause:
                pause.enter_context(self._paused(notes_signal=False))
                if (
                    not watcher
                    or self._seconds_left() <= reserve
                    or not watcher.selector.is_saving()
                ):
                    if watcher:
                        watcher.selector.note_signal()
                    return pause.pop_all()

    def _paused(self, *, notes_signal: bool = True) -> ExitStack:
        watcher = self._job.watcher
        still_waiting = self._waiting & processes.held()
        self._waiting = still_waiting | signal_targets.waiting_for_children(self._members().keys())
        with ExitStack() as stack:
            if watcher:  # first, as whoever holds this may be about to pause the job too
                stack.enter_context(watcher.selector.lock)
            stack.enter_context(processes.paused())
            if watcher and notes_signal:
                watcher.selector.note_signal()
            return stack.pop_all()

    def _kill_when_due(self) -> None:
        while True:
            with self._changed:
                if self._finished:
                    return
                self._changed.wait(max(self._seconds_left(), 0))
                is_due = self._seconds_left() <= 0 and not self._finished
            if is_due and (members := self._members()):
                if self._job.watcher and not self._signalled.isdisjoint(members):
                    self._job.watcher.selector.was_killed = True
                with self._paused():
                    processes.signal_all(signal.SIGKILL, self._job.spared())
            time.sleep(_POLL_SECONDS * is_due)

    def _wait(self, condition: Callable[[], bool], seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline and self._seconds_left() > 0:
            time.sleep(_POLL_SECONDS)

    def _members(self) -> dict[int, Member]:
        return signal_targets.members(self._job.spared())

    def _seconds_left(self) -> float:
        return self._kill_at - time.monotonic()
