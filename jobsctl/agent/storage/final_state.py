"""Leaves in the bucket what the controller has not heard, and keeps URLs signed for that."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Callable

from jobsctl.agent.checkpoint.parts import Parts
from jobsctl.agent.rpc import Exchange, GiveUp
from jobsctl.agent.storage.objects import Objects
from jobsctl.agent.storage.output import Spool
from jobsctl.protocol import messages
from jobsctl.protocol.manifest import OutageError
from jobsctl.protocol.messages import (
    LAST_PART,
    LOG_SEGMENTS,
    RESULT,
    AttemptSpec,
    Output,
    StatusReport,
)

_RENEW_SECONDS = 600
_LOG_SECONDS = 30
_RECEIPT_SECONDS = 0.5
_SPARE_PACKS = 64
_SEGMENT_SIZE = 8 * 2**20


class Results:
    def __init__(
        self, spec: AttemptSpec, exchange: Exchange, objects: Objects, spool: Spool, parts: Parts
    ) -> None:
        self._spec = spec
        self._exchange = exchange
        self._objects = objects
        self._spool = spool
        self._parts = parts
        self.have_peers_gone_silent = False
        self._heartbeat = b""
        self._heartbeat_at = time.monotonic()  # when it was last seen to change
        self._signed_at = 0.0
        self._segment = 0
        self._segment_start = 0
        self._left_up_to = 0
        self._left_at = 0.0
        self._has_left = False
        self._leaving = threading.Lock()

    def renew(self, give_up: GiveUp | None = None) -> None:
        spec = self._spec
        packs = range(len(self._parts.needed_packs) + _SPARE_PACKS)
        keys = [f"{spec.checkpoint_folder}{name}" for name in (LAST_PART, *packs)]
        keys += [f"{spec.log_folder}{name}" for name in (RESULT, *range(LOG_SEGMENTS))]
        if spec.heartbeat_key:
            keys.append(spec.heartbeat_key)
            self._objects.sign("GET", [spec.heartbeat_key], give_up)
        self._objects.sign("PUT", keys, give_up)
        self._signed_at = time.monotonic()

    def tend(self, report: Callable[[], StatusReport], is_heard: Callable[[], bool]) -> None:
        """Return once the result is with the controller or in the bucket."""
        while True:
            ended = report().end_reason
            time.sleep(_RECEIPT_SECONDS)
            if is_heard() or (ended and self.leave_once(report())):
                return
            with suppress(OSError), self._leaving:  # it is tried again
                if self._exchange.is_connected():
                    self.have_peers_gone_silent, self._heartbeat_at = False, time.monotonic()
                    if time.monotonic() - self._signed_at > _RENEW_SECONDS:
                        self.renew()
                elif time.monotonic() - self._left_at > _LOG_SECONDS:
                    self._left_at = time.monotonic()
                    self._exchange_heartbeats(report())
                    self._leave_output()

    def leave_once(self, report: StatusReport) -> bool:
        with suppress(OSError), self._leaving:
            if not self._has_left:
                self._leave_output()
                self._objects.write_bytes(self._spec.log_folder + RESULT, messages.encode(report))
                self._has_left = True
        return self._has_left

    def _exchange_heartbeats(self, report: StatusReport) -> None:
        """With no controller, this is how a rank learns that no other needs its daemons."""
        key, now = self._spec.heartbeat_key, time.monotonic()
        if key and not (report.run_ended or report.end_reason):
            self._objects.write_bytes(key, os.urandom(8))
            self._heartbeat_at = now
        elif key:
            heartbeat = self._heartbeat
            try:
                heartbeat = self._objects.read(key, 0, None, lambda: True)
            except OutageError:
                raise
            except OSError:
                pass  # no rank has written it
            if heartbeat != self._heartbeat:
                self._heartbeat, self._heartbeat_at = heartbeat, now
            self.have_peers_gone_silent = now - self._heartbeat_at > 3 * _LOG_SECONDS

    def _leave_output(self) -> None:
        spool, size = self._spool, self._spool.size
        if spool.received > self._segment_start:
            self._segment, self._segment_start = 0, spool.received
        while max(self._left_up_to, self._segment_start) < size:
            is_last = self._segment == LOG_SEGMENTS - 1
            if is_last:  # the end matters more than the middle
                self._segment_start = max(self._segment_start, size - _SEGMENT_SIZE)
            payload = spool.read(self._segment_start, _SEGMENT_SIZE)
            output = Output(self._spec.attempt, self._segment_start, payload)
            key = f"{self._spec.log_folder}{self._segment}"
            self._objects.write_bytes(key, messages.encode(output))
            self._left_up_to = self._segment_start + len(payload)
            if len(payload) == _SEGMENT_SIZE and not is_last:
                self._segment, self._segment_start = self._segment + 1, self._left_up_to
