"""The controller's end of a channel: a connection that an agent forwards to a local server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from jobsctl.machines import Machine
from jobsctl.protocol import messages
from jobsctl.protocol.channels import HEAD
from jobsctl.protocol.messages import Hello, ProtocolError
from jobsctl.providers.base import Stream
from jobsctl.providers.registry import Providers


@asynccontextmanager
async def open_channel(
    providers: Providers, machine: Machine, channel: str, opening: dict[str, Any] | None = None
) -> AsyncIterator[Stream]:
    provider = await providers.get(machine.cloud)
    token = provider.context.agent_token(machine.launch_key)
    async with (
        asyncio.timeout(provider.silence_seconds) as timeout,
        provider.connect(machine) as stream,
    ):
        await stream.send(messages.encode(Hello(messages.VERSION, token, channel, opening)))
        timeout.reschedule(None)
        yield stream


async def receive_frame(stream: Stream) -> tuple[int, bytes]:
    kind, length = HEAD.unpack(await stream.receive(HEAD.size))
    if length > messages.MAX_PAYLOAD:
        raise ProtocolError("a frame is too long")
    return kind, await stream.receive(length)
