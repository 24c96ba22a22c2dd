"""A command on one of a job's nodes. Each message of its WebSocket is a kind and a payload."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp

from jobsctl.client.api import Api
from jobsctl.errors import JobsctlError
from jobsctl.protocol.channels import CHUNK, Kind

Write = Callable[[bytes], object]


class Terminal(NamedTuple):
    rows: int
    columns: int
    name: str = "xterm"


class Shell:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self._send(Kind.INPUT, data[start : start + CHUNK])

    async def close_input(self) -> None:
        await self._send(Kind.INPUT, b"")

    async def resize(self, rows: int, columns: int) -> None:
        await self._send(Kind.RESIZE, json.dumps([rows, columns]).encode())

    async def wait(self, on_output: Write, on_errors: Write) -> int:
        """Return the command's exit code."""
        async for message in self._socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                raise JobsctlError(message.data)
            if message.type is aiohttp.WSMsgType.BINARY:
                kind, payload = message.data[0], message.data[1:]
                if kind == Kind.EXIT:
                    return int(payload)
                (on_output if kind == Kind.OUTPUT else on_errors)(payload)
        raise JobsctlError("The controller hung up, which ends the command. The job goes on.")

    async def communicate(self, input: bytes) -> tuple[int, bytes, bytes]:
        """Return the exit code, the output and the errors."""

        async def feed() -> None:
            await self.write(input)
            await self.close_input()

        output, errors = bytearray(), bytearray()
        feeding = asyncio.create_task(feed())
        try:
            return await self.wait(output.extend, errors.extend), bytes(output), bytes(errors)
        finally:
            feeding.cancel()

    async def _send(self, kind: Kind, payload: bytes) -> None:
        with suppress(ConnectionError):  # `wait` says what has happened
            await self._socket.send_bytes(bytes([kind]) + payload)


@asynccontextmanager
async def open_shell(
    api: Api,
    job_id: int,
    command: str | None,
    task: int | str | None,
    rank: int,
    terminal: Terminal | None,
) -> AsyncIterator[Shell]:
    query = {"rank": rank} | ({} if task is None else {"task": str(task)})
    async with api.websocket(f"/v1/jobs/{job_id}/exec", **query) as socket:
        await socket.send_json({"command": command, "terminal": terminal})
        yield Shell(socket)
