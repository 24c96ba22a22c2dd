"""The agent's state: its current attempt, its controller, and whether the machine is going."""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Callable, Iterator

from jobsctl.agent.attempt import Attempt
from jobsctl.agent.options import Options
from jobsctl.agent.pool import slots
from jobsctl.agent.preemption import Watcher
from jobsctl.agent.workspace.paths import Workspace
from jobsctl.agent.workspace.reuse import Machine
from jobsctl.protocol.messages import (
    AttemptSpec,
    DesiredState,
    PreemptionNotice,
    RebalanceHint,
    Stage,
)
from jobsctl.protocol.node_layout import UNREPORTED

_SELF_CHECK_SECONDS = 5
_WORKSPACE_SECONDS = 2
_FIRST_DIAL_SECONDS = 30


class Node:
    def __init__(self, options: Options, workspace: Workspace) -> None:
        self.options = options
        self.incarnation = os.urandom(8).hex()
        self.changed = threading.Condition()
        self.attempt: Attempt | None = None
        self.notice: PreemptionNotice | None = None
        self.controller: socket.socket | None = None
        self.capabilities: list[str] = []  # the controller's
        self.hint: RebalanceHint | None = None
        self._taken_at = float("inf")  # when a notice runs out
        self._machine = Machine(options, workspace)
        self._open_shells = 0
        self._look_for_notice: Callable[[], None] = lambda: None
        if options.notice_source or options.is_slot:
            watcher = (
                Watcher(options.notice_source, options.metadata_url, self.take_word)
                if options.notice_source
                else slots.WorkerWatcher(self.take_word)
            )
            self._look_for_notice = watcher.look
            threading.Thread(target=watcher.keep_looking, daemon=True).start()

    def attach(self, connection: socket.socket, capabilities: list[str]) -> None:
        """The newest connection wins: an older one may be dead without having said so."""
        with self.changed:
            if self.controller:
                self.detach(self.controller)
            self.controller, self.capabilities = connection, capabilities

    def detach(self, connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        with self.changed:
            if self.controller is connection:
                self.controller = None
            self.changed.notify_all()

    def obey(self, spec: AttemptSpec) -> None:
        with self.changed:
            current = self.attempt
            if current and current.number == spec.attempt:
                current.obey(spec)
            elif not current or (current.number < spec.attempt and current.report.end_reason):
                if current:
                    current.discard()
                self.attempt = Attempt(
                    spec,
                    self._machine,
                    self.changed,
                    self._look_for_notice,
                    lambda: self.controller is not None,
                    self.capabilities,
                )
                self.attempt.obey(
                    replace(spec, desired=DesiredState.INTERRUPT) if self.notice else spec
                )
                self.attempt.start()

    @contextmanager
    def open_shell(self) -> Iterator[dict[str, Any]]:
        """What a shell needs to be like the job's own."""

        def has_workspace() -> bool:
            report = self.attempt and self.attempt.report
            return bool(report and (report.end_reason or report.stage is not Stage.FILES))

        with self.changed:
            self.changed.wait_for(has_workspace, _WORKSPACE_SECONDS)
            if not self.attempt:
                raise OSError("there is no job here yet")
            spec = self.attempt.spec
            self._open_shells += spec.shells_are_activity
        try:
            variables = {**spec.run_variables, **spec.secrets}
            yield {"environment": dict(os.environ), "variables": variables}
        finally:
            with self.changed:
                self._open_shells -= spec.shells_are_activity
                self.changed.notify_all()

    def take_word(self, word: PreemptionNotice | RebalanceHint) -> None:
        with self.changed:
            if isinstance(word, RebalanceHint):
                self.hint = self.hint or word
            else:
                self.notice = self.notice or word
                self._taken_at = min(self._taken_at, time.monotonic() + word.seconds)
                if self.attempt:
                    self.attempt.pursue(DesiredState.INTERRUPT, word.seconds)
            self.changed.notify_all()

    def wait_until_needless(self) -> int:
        """Return the last attempt's exit code once there is nothing left to stay for."""
        needed_at = time.monotonic()
        with self.changed:
            while os.path.isdir(self.options.directory):
                if is_needed := self.controller or self._open_shells or self._is_working():
                    needed_at = time.monotonic()
                is_over = self.notice or time.monotonic() - needed_at >= self._idle_seconds()
                if is_over and not is_needed and not slots.any_alive():  # they write to our log
                    break
                self.changed.wait(min(_SELF_CHECK_SECONDS, self._idle_seconds() / 4 + 0.05))
            attempt = self.attempt
        if not attempt:
            return 0
        if os.path.isdir(self.options.directory):
            if not attempt.wind_up():
                with suppress(OSError):
                    open(UNREPORTED, "w").close()
            if not self.notice:
                attempt.run_parting_hooks()
        return 1 if attempt.report.exit_code is None else attempt.report.exit_code

    def _idle_seconds(self) -> float:
        if self.attempt:
            return self.attempt.idle_seconds
        # A pool's `autostop` may be 0, and its controller must still have time to dial.
        return max(self.options.idle_seconds, _FIRST_DIAL_SECONDS * self.options.is_slot)

    def _is_working(self) -> bool:
        if not self.attempt or self.attempt.report.end_reason:
            return False
        if self.attempt.is_serving_pool and not self.attempt.end_reason:
            return slots.any_at_work()
        if self.attempt.waits_for_controller:
            return bool(self.notice) and time.monotonic() < self._taken_at
        return True
