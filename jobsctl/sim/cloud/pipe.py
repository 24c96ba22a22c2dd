"""A byte stream in memory."""

import asyncio
from collections import deque
from collections.abc import Callable

Transport = Callable[[Callable[[], None]], None]  # makes a delivery, now or later, but in order


class Tracked(bytes):
    """Bytes that call back when they are read, so that the sender knows what arrived."""

    on_read: Callable[[], None]


class PipeEnd:
    """One end of a pipe."""

    def __init__(self, transport: Transport) -> None:
        self.peer = self
        self._transport = transport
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
        self._transport(lambda: self.peer._deliver(data))

    def close(self) -> None:
        """Close both ends. The peer still gets what was sent."""
        self.reset()
        self._transport(self.peer.reset)

    def reset(self) -> None:
        """Close this end, and lose what is on its way here."""
        self._is_closed = True
        self._changed.set()

    def _deliver(self, data: bytes) -> None:
        if not self._is_closed:
            self._arrived.append(data)
            self._changed.set()


def _immediately(deliver: Callable[[], None]) -> None:
    deliver()


def pipe(
    there: Transport = _immediately, back: Transport = _immediately
) -> tuple[PipeEnd, PipeEnd]:
    """Make a pipe, with a transport for each direction."""
    near, far = PipeEnd(there), PipeEnd(back)
    near.peer, far.peer = far, near
    return near, far
