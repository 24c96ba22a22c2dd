"""An SSH connection whose failures are OSError or EOFError, as `Stream` requires.

AsyncSSH is large, so it is imported at the first connection.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jobsctl.agent.storage.output import CHUNK
from jobsctl.providers.common.sdk import import_sdk

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection, SSHReader, SSHWriter


class NotListeningError(OSError):
    """The host is reachable, but its agent is not listening."""


@dataclass
class Channel:
    """A `Stream` that is forwarded over SSH."""

    reader: "SSHReader[bytes]"
    writer: "SSHWriter[bytes]"

    async def receive(self, size: int) -> bytes:
        with _as_os_errors():
            return await self.reader.readexactly(size)

    async def send(self, data: bytes) -> None:
        with _as_os_errors():
            self.writer.write(data)
            await self.writer.drain()


@dataclass
class SshConnection:
    """An open SSH connection."""

    connection: "SSHClientConnection"

    async def run(self, command: str, input: bytes = b"") -> bytes:
        return b"".join([chunk async for chunk in self.stream(command, input)])

    async def stream(self, command: str, input: bytes = b"") -> AsyncIterator[bytes]:
        """Run a command, and yield its output. If it fails, raise OSError."""
        with _as_os_errors():
            async with self.connection.create_process(command, encoding=None) as process:
                process.stdin.write(input)
                process.stdin.write_eof()
                while chunk := await process.stdout.read(CHUNK):
                    yield chunk
                stderr = (await process.stderr.read()).decode(errors="replace").strip()
                if (await process.wait()).returncode != 0:
                    raise OSError(f"a command failed on the machine: {stderr}")

    async def channel(self, address: int | str) -> Channel:
        """Connect to a port on the host's loopback, or to a Unix socket there."""
        from asyncssh import ChannelOpenError

        with _as_os_errors():
            try:
                if isinstance(address, int):
                    return Channel(*await self.connection.open_connection("127.0.0.1", address))
                return Channel(*await self.connection.open_unix_connection(address))
            except ChannelOpenError as error:
                raise NotListeningError(f"its agent does not answer ({error.reason})") from None


@asynccontextmanager
async def open_connection(host: str, **options: Any) -> AsyncIterator[SshConnection]:
    """Connect to a host, with the options of `asyncssh.connect`."""
    asyncssh = await import_sdk("asyncssh")
    asyncssh.set_log_level("WARNING")  # it logs twenty lines for each connection
    with _as_os_errors():
        connection = await asyncssh.connect(host, connect_timeout=20, **options)
    try:
        yield SshConnection(connection)
    finally:
        connection.abort()  # a graceful close would wait on a dead network


async def pinned(
    host: str, *, user: str, user_key: str, host_key: str, proxy_command: str | None
) -> dict[str, Any]:
    """Build options that trust one host key, and ignore the user's own SSH config."""
    asyncssh = await import_sdk("asyncssh")
    proxy = None
    if proxy_command:
        tokens = {"%h": host, "%p": "22", "%r": user}
        pieces = proxy_command.split("%%")
        for token, value in tokens.items():
            pieces = [piece.replace(token, value) for piece in pieces]
        proxy = ["/bin/sh", "-c", f"exec {'%'.join(pieces)}"]
    return {
        "username": user,
        "client_keys": [asyncssh.import_private_key(user_key)],
        "known_hosts": ([asyncssh.import_public_key(host_key)], [], []),
        "proxy_command": proxy,
        "preferred_auth": "publickey",
        **dict.fromkeys(("config", "agent_path", "gss_host", "x509_trusted_certs")),
    }


@contextmanager
def _as_os_errors() -> Iterator[None]:
    from asyncssh import Error

    try:
        yield
    except Error as error:
        raise ConnectionError(f"SSH: {error.reason}") from None
