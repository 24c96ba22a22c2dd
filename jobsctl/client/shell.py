"""The client's side of `exec`: a WebSocket to a command on one of a job's nodes.

Each binary message is one byte for its kind, and then a payload.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import aiohttp

from jobsctl.errors import JobsctlError
from jobsctl.protocol.channels import CHUNK, Kind

Write = Callable[[bytes], object]


class Terminal(NamedTuple):
    """The size and type (`$TERM`) of a pseudo-terminal."""

    rows: int
    columns: int
    name: str = "xterm"


class Shell:
    """A running command on a node, with its input and output."""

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
        """Pass the command's output to the callbacks until it ends, and return its exit code."""
        async for message in self._socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                raise JobsctlError(message.data)
            if message.type is aiohttp.WSMsgType.BINARY:
                kind, payload = message.data[0], message.data[1:]
                if kind == Kind.EXIT:
                    return int(payload)
                (on_output if kind == Kind.OUTPUT else on_errors)(payload)
        raise JobsctlError("Lost the controller, which ends the command. The job keeps running.")

    async def communicate(self, input: bytes) -> tuple[int, bytes, bytes]:
        """Send the input, and return the exit code, standard output and standard error."""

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
        with suppress(ConnectionError):  # `wait` reports it
            await self._socket.send_bytes(bytes([kind]) + payload)
