"""An SSH connection that fails as streams must: with OSError or EOFError.

AsyncSSH is large, so it is imported at the first dial.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jobsctl.agent.storage.output import CHUNK
from jobsctl.providers.vm.api import import_sdk

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection, SSHReader, SSHWriter


class NotListeningError(OSError):
    """The host answers, and its agent does not."""


@dataclass
class Channel:
    reader: "SSHReader[bytes]"
    writer: "SSHWriter[bytes]"

    async def receive(self, size: int) -> bytes:
        with _plain_errors():
            return await self.reader.readexactly(size)

    async def send(self, data: bytes) -> None:
        with _plain_errors():
            self.writer.write(data)
            await self.writer.drain()


@dataclass
class Shell:
    connection: "SSHClientConnection"

    async def run(self, command: str, input: bytes = b"") -> bytes:
        return b"".join([chunk async for chunk in self.stream(command, input)])

    async def stream(self, command: str, input: bytes = b"") -> AsyncIterator[bytes]:
        with _plain_errors():
            async with self.connection.create_process(command, encoding=None) as process:
                process.stdin.write(input)
                process.stdin.write_eof()
                while chunk := await process.stdout.read(CHUNK):
                    yield chunk
                complaint = (await process.stderr.read()).decode(errors="replace").strip()
                if (await process.wait()).returncode != 0:
                    raise OSError(f"a command failed on the machine: {complaint}")

    async def channel(self, address: int | str) -> Channel:
        """To a port on the host's loopback, or to a Unix socket there."""
        from asyncssh import ChannelOpenError

        with _plain_errors():
            try:
                if isinstance(address, int):
                    return Channel(*await self.connection.open_connection("127.0.0.1", address))
                return Channel(*await self.connection.open_unix_connection(address))
            except ChannelOpenError as error:
                raise NotListeningError(f"its agent does not answer ({error.reason})") from None


@asynccontextmanager
async def open_shell(host: str, **options: Any) -> AsyncIterator[Shell]:
    """The options are those of `asyncssh.connect`."""
    asyncssh = await import_sdk("asyncssh")
    asyncssh.set_log_level("WARNING")  # it logs twenty lines for each dial
    with _plain_errors():
        connection = await asyncssh.connect(host, connect_timeout=20, **options)
    try:
        yield Shell(connection)
    finally:
        connection.abort()  # a polite close would wait on a dead network


async def pinned(
    host: str, *, user: str, user_key: str, host_key: str, proxy_command: str | None
) -> dict[str, Any]:
    """Options that trust one host key, and use nothing of the user's own SSH set-up."""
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
def _plain_errors() -> Iterator[None]:
    from asyncssh import Error

    try:
        yield
    except Error as error:
        raise ConnectionError(f"SSH: {error.reason}") from None
