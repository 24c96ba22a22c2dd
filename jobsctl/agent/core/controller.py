"""What the agent knows of its controller: whether it is connected, and what it has to answer."""

from __future__ import annotations

import itertools
from typing import Callable

from jobsctl.protocol.messages import Request, Response

GiveUp = Callable[[], object]  # true once it is no use waiting for the controller


class UnansweredError(OSError):
    """Something needs the controller, which is not connected."""

    def __init__(self) -> None:
        super().__init__("the controller is out of reach")


class ControllerStatus:
    """The current connection to a controller, or when the last one was lost."""

    def __init__(self, now: float) -> None:
        self.connection: object | None = None
        self.capabilities: list[str] = []
        self._disconnected_at = now

    def is_connected(self) -> bool:
        return self.connection is not None

    def connected_at(self, now: float) -> float:
        """The last moment at which a controller was connected."""
        return now if self.is_connected() else self._disconnected_at

    def attach(self, connection: object, capabilities: list[str]) -> None:
        """The newest connection wins, as an older one may be dead without having closed."""
        self.connection, self.capabilities = connection, capabilities

    def detach(self, connection: object, now: float) -> None:
        if self.connection is connection:
            self.connection, self._disconnected_at = None, now


class Requests:
    """An attempt's requests to the controller. Every connection repeats those that are pending."""

    def __init__(self) -> None:
        self.pending: dict[int, Request] = {}
        self.responses: dict[int, Response] = {}
        self._ids = itertools.count()

    def add(self, make: Callable[[int], Request]) -> int:
        """Queue the request that `make` builds for a new id, and return that id."""
        request = make(next(self._ids))
        self.pending[request.id] = request
        return request.id

    def handle(self, response: Response) -> None:
        if self.pending.pop(response.id, None):
            self.responses[response.id] = response

    def take_payload(self, id: int) -> bytes:
        """Remove a response and return its payload, or raise its error."""
        response = self.responses.pop(id)
        if response.error:
            raise OSError(response.error)
        return response.payload
