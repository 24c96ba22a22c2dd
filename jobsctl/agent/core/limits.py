"""An attempt's limits of time, money and silence, which hold with or without a controller."""

from __future__ import annotations

from jobsctl.protocol.messages import AttemptSpec


class Limits:
    """The first limit that an attempt will reach, and the timer of its stall timeout."""

    def __init__(self, spec: AttemptSpec, now: float) -> None:
        self._stall_seconds = spec.stall_seconds
        self._output_at = now
        self._output_size = 0
        self.renew(spec, now)

    @property
    def are_set(self) -> bool:
        return bool(self.name or self._stall_seconds)

    def renew(self, spec: AttemptSpec, now: float) -> None:
        self.name = spec.limit
        self.reached_at = float("inf") if spec.limit is None else now + spec.limit_seconds

    def is_stalled(self, in_script: bool, output_size: int, now: float) -> bool:
        if not in_script or output_size != self._output_size:
            self._output_at, self._output_size = now, output_size
        return self._stall_seconds is not None and now - self._output_at >= self._stall_seconds
