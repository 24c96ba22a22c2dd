"""Blocking requests to the controller."""

from __future__ import annotations

import threading
from typing import Callable

from jobsctl.agent.core.attempt import AttemptState
from jobsctl.agent.core.controller import GiveUp as GiveUp
from jobsctl.agent.core.controller import UnansweredError
from jobsctl.protocol.messages import Request


class RpcClient:
    """An attempt's RPC client. A request is repeated on every connection until it is answered."""

    def __init__(self, attempt: AttemptState, changed: threading.Condition) -> None:
        self.is_connected = attempt.controller.is_connected
        self._requests = attempt.requests
        self._changed = changed

    def call(self, make: Callable[[int], Request], give_up: GiveUp) -> bytes:
        """Send the request that `make` builds for an id, and return the response's payload."""
        with self._changed:
            id = self._requests.add(make)
            self._changed.notify_all()
            while id in self._requests.pending:
                if give_up():
                    del self._requests.pending[id]
                    raise UnansweredError
                self._changed.wait(1)
            return self._requests.take_payload(id)
