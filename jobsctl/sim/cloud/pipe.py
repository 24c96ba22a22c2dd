"""A byte stream in memory."""

import asyncio
from collections import deque
from collections.abc import Callable

Carrier = Callable[[Callable[[], None]], None]  # makes a delivery, now or later, but in order


class Tracked(bytes):
    """Bytes whose sender learns that they were read, as only a simulation can."""

    on_read: Callable[[], None]


class PipeEnd:
    def __init__(self, carry: Carrier) -> None:
        self.peer = self
        self._carry = carry
        self._arrived: deque[bytes] = deque()
        self._unread = b""
        self._is_closed = False
        self._changed = asyncio.Event()

    async def receive(self, size: int) -> bytes:
        while len(self._unread) < size:
            if self._arrived:
                self._unread += (sent := self._arrived.popleft())
                if isinstance(sent, Tracked):
                    sent.on_read()
            elif self._is_closed:
                raise EOFError
            else:
                self._changed.clear()
                await self._changed.wait()
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    async def send(self, data: bytes) -> None:
        if self._is_closed:
            raise ConnectionResetError("the connection was reset")
        self._carry(lambda: self.peer._take(data))

    def close(self) -> None:
        """The peer still gets what was sent."""
        self.reset()
        self._carry(self.peer.reset)

    def reset(self) -> None:
        """What is on its way here is lost."""
        self._is_closed = True
        self._changed.set()

    def _take(self, data: bytes) -> None:
        if not self._is_closed:
            self._arrived.append(data)
            self._changed.set()


def at_once(deliver: Callable[[], None]) -> None:
    deliver()


def pipe(there: Carrier = at_once, back: Carrier = at_once) -> tuple[PipeEnd, PipeEnd]:
    near, far = PipeEnd(there), PipeEnd(back)
    near.peer, far.peer = far, near
    return near, far
