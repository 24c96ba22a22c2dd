"""An attempt's requests to the controller. Each is repeated on every connection until answered."""

from __future__ import annotations

import itertools
import threading
from typing import Callable

from jobsctl.protocol.messages import Request, Response

GiveUp = Callable[[], object]


class UnansweredError(OSError):
    pass


class Exchange:
    def __init__(self, changed: threading.Condition, is_connected: Callable[[], bool]) -> None:
        self.pending: dict[int, Request] = {}
        self.is_connected = is_connected
        self._changed = changed
        self._answers: dict[int, Response] = {}
        self._ids = itertools.count()

    def ask(self, make: Callable[[int], Request], give_up: GiveUp) -> bytes:
        with self._changed:
            request = make(next(self._ids))
            self.pending[request.id] = request
            self._changed.notify_all()
            while request.id not in self._answers:
                if give_up():
                    del self.pending[request.id]
                    raise UnansweredError("the controller is out of reach")
                self._changed.wait(1)
            answer = self._answers.pop(request.id)
        if answer.error:
            raise OSError(answer.error)
        return answer.payload

    def deliver(self, answer: Response) -> None:
        with self._changed:
            if self.pending.pop(answer.id, None):
                self._answers[answer.id] = answer
                self._changed.notify_all()
