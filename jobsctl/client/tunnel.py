"""A loopback port that forwards to a controller whose certificate a browser would not trust."""

import asyncio
import ssl
from contextlib import closing, suppress

import aiohttp
from yarl import URL

from jobsctl.client.login import Login
from jobsctl.errors import JobsctlError


async def open_tunnel(login: Login, port: int) -> asyncio.Server:
    """Start forwarding a loopback port to the controller.

    The tunnel adds no token, so it grants nothing to whoever finds it.
    """
    url = URL(login.endpoint)
    tls = trust = login.tls()
    if isinstance(tls, aiohttp.Fingerprint):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False  # the fingerprint is checked below instead
        tls.verify_mode = ssl.CERT_NONE

    async def serve(browser: asyncio.StreamReader, to_browser: asyncio.StreamWriter) -> None:
        with closing(to_browser), suppress(OSError, aiohttp.ClientError, asyncio.CancelledError):
            controller, to_controller = await asyncio.open_connection(
                url.host, url.port, ssl=tls if url.scheme == "https" else None
            )
            with closing(to_controller):
                if isinstance(trust, aiohttp.Fingerprint):
                    trust.check(to_controller.transport)  # type: ignore[arg-type]
                await asyncio.gather(_copy(browser, to_controller), _copy(controller, to_browser))

    try:
        return await asyncio.start_server(serve, "127.0.0.1", port)
    except OSError as error:
        raise JobsctlError(f"Cannot listen on port {port}: {error.strerror}.") from None


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
