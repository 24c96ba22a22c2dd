"""The sockets that the API is served on: the home's Unix socket, and optionally TCP ports."""

import logging
import socket
import ssl
from dataclasses import dataclass, field

from aiohttp import web
from yarl import URL

from jobsctl.errors import JobsctlError
from jobsctl.home import Home, socket_address
from jobsctl.server.tls import ListenConfig

log = logging.getLogger(__name__)
_BACKLOG = 1024


@dataclass
class Listeners:
    """The open sockets of one controller."""

    home: Home
    listen: ListenConfig | None
    url: str | None = None  # of the network port, once it is open
    _runner: web.AppRunner | None = None
    _loopback: dict[int, str] = field(default_factory=dict)  # by the port that was asked for

    async def open(self, app: web.Application) -> None:
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        if listen := self.listen:
            self.url = await self._open_port(listen.host, listen.port, listen.tls)
            fields = {"fingerprint": listen.fingerprint}
            log.info("Listening on %s", self.url, extra={"fields": fields})
        await web.SockSite(self._runner, self._bind_unix_socket(), backlog=_BACKLOG).start()
        log.info("Serving %s", self.home.socket)

    async def open_loopback(self, port: int) -> str:
        """Serve a loopback port for the dashboard, and return its URL. It needs a token too."""
        if port not in self._loopback:
            self._loopback[port] = await self._open_port("127.0.0.1", port, None)
        return self._loopback[port]

    async def aclose(self) -> None:
        self.home.socket.unlink(missing_ok=True)  # so that clients can tell a stop from a crash
        if self._runner:
            await self._runner.cleanup()

    async def _open_port(self, host: str, port: int, tls: ssl.SSLContext | None) -> str:
        assert self._runner
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise JobsctlError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
        await web.SockSite(self._runner, listener, ssl_context=tls, backlog=_BACKLOG).start()
        scheme = "https" if tls else "http"
        return str(URL.build(scheme=scheme, host=host, port=listener.getsockname()[1]))

    def _bind_unix_socket(self) -> socket.socket:
        self.home.socket.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(self.home.socket) as address:
            listener.bind(address)
        return listener
