"""A byte stream to a port on a pod's loopback, forwarded by the API server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import ClientWebSocketResponse

from jobsctl.providers.kubernetes.api import Api

# Each message starts with its channel. A channel's first message holds just the port's number.
_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\x00"
_MAX_MESSAGE_BYTES = 1 << 20


class Tunnel:
    """A `Stream` over the WebSocket of one port-forward."""

    def __init__(self, socket: ClientWebSocketResponse) -> None:
        self._socket = socket
        self._received = bytearray()
        self._open_channels: set[bytes] = set()
        self._sending = asyncio.Lock()

    async def receive(self, size: int) -> bytes:
        while len(self._received) < size:
            message = (await self._socket.receive()).data
            if not isinstance(message, bytes):
                raise EOFError
            channel, data = message[:1], message[1:]
            if channel not in self._open_channels:
                self._open_channels.add(channel)
            elif channel == _DATA:
                self._received += data
            else:
                raise ConnectionError(data.decode(errors="replace"))
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    async def send(self, data: bytes) -> None:
        try:
            await asyncio.shield(self._send_whole(data))
        except ConnectionResetError:
            raise EOFError from None

    async def _send_whole(self, data: bytes) -> None:
        async with self._sending:
            for start in range(0, len(data), _MAX_MESSAGE_BYTES):
                await self._socket.send_bytes(_DATA + data[start : start + _MAX_MESSAGE_BYTES])


@asynccontextmanager
async def open_tunnel(api: Api, pod_path: str, port: int) -> AsyncIterator[Tunnel]:
    async with await api.websocket(f"{pod_path}/portforward", _PROTOCOL, ports=str(port)) as socket:
        yield Tunnel(socket)
