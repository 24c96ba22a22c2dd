"""Holds an attempt to its limits of time, money and silence, with or without a controller."""

from __future__ import annotations

import time

from jobsctl.protocol.messages import AttemptSpec


class Limits:
    def __init__(self, spec: AttemptSpec) -> None:
        self._stall_seconds = spec.stall_seconds
        self._heard_at = time.monotonic()
        self._size = 0
        self.renew(spec)

    @property
    def are_set(self) -> bool:
        return bool(self.name or self._stall_seconds)

    def renew(self, spec: AttemptSpec) -> None:
        self.name = spec.limit
        self._ends_at = time.monotonic() + spec.limit_seconds

    def is_reached(self) -> bool:
        return self.name is not None and time.monotonic() >= self._ends_at

    def is_stalled(self, in_script: bool, output_size: int) -> bool:
        if not in_script or output_size != self._size:
            self._heard_at, self._size = time.monotonic(), output_size
        silence = time.monotonic() - self._heard_at
        return self._stall_seconds is not None and silence >= self._stall_seconds
