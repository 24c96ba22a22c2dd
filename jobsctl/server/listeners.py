"""Where the application is served: the home's socket, and only on request a network port."""

import logging
import socket
import ssl
from dataclasses import dataclass, field

from aiohttp import web
from yarl import URL

from jobsctl.errors import JobsctlError
from jobsctl.home import Home, socket_address
from jobsctl.server.tls import Listener

log = logging.getLogger(__name__)
_BACKLOG = 1024


@dataclass
class Listeners:
    home: Home
    listener: Listener | None
    url: str | None = None  # of the listener, once it is open
    _runner: web.AppRunner | None = None
    _loopback: dict[int, str] = field(default_factory=dict)  # by the port that was asked for

    async def open(self, app: web.Application) -> None:
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        if listener := self.listener:
            self.url = await self._open_port(listener.host, listener.port, listener.tls)
            log.info(
                "Listening on %s", self.url, extra={"facts": {"fingerprint": listener.fingerprint}}
            )
        await web.SockSite(self._runner, self._bind(), backlog=_BACKLOG).start()
        log.info("Serving %s", self.home.socket)

    async def open_loopback(self, port: int) -> str:
        """For the dashboard. It needs a token there as anywhere."""
        if port not in self._loopback:
            self._loopback[port] = await self._open_port("127.0.0.1", port, None)
        return self._loopback[port]

    async def aclose(self) -> None:
        self.home.socket.unlink(missing_ok=True)  # tells clients a stop from a crash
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

    def _bind(self) -> socket.socket:
        self.home.socket.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(self.home.socket) as address:
            listener.bind(address)
        return listener
