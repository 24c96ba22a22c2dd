"""A TCP relay on loopback between jobsctl and the API server, whose connections can be cut."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

_UPLOAD = 25_000


class Relay:
    """Forwards connections to the API server, and can refuse, cut or mute them."""

    def __init__(self, host, port):
        self.is_open = True  # to new connections
        self.loses_answers_to_uploads = False  # of all our requests, only a new pod is large
        self._target = (host, port)
        self._writers = set()
        self._muted = set()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def mute(self):
        """The present connections stay open, and carry nothing more."""
        self._muted |= self._writers

    async def serve(self, reader, writer):
        if not self.is_open:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection(*self._target)
        self._writers |= {writer, far_writer}
        await asyncio.gather(self._copy(reader, far_writer, writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer, answers=None):
        size = 0
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                size += len(data)
                if answers and self.loses_answers_to_uploads and size > _UPLOAD:
                    self._muted.add(answers)
                if writer not in self._muted:
                    writer.write(data)
                    await writer.drain()
        if writer not in self._muted:
            writer.close()


@asynccontextmanager
async def relayed(cluster):
    """Route the kubeconfig through a relay. It shares the test's event loop, so do not block."""
    direct = cluster.endpoint
    target = urlsplit(direct["server"])
    relay = Relay(target.hostname, target.port or 443)
    server = await asyncio.start_server(relay.serve, "127.0.0.1")
    address = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    cluster.endpoint = direct | {"server": address, "tls-server-name": target.hostname}
    cluster.write_kubeconfig()
    try:
        yield relay
    finally:
        cluster.endpoint = direct
        cluster.write_kubeconfig()
        server.close()
        relay.cut()
