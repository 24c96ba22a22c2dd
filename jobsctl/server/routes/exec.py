"""The HTTP API for `exec`: a WebSocket that is joined to a shell on a node.

The client's first message says what to run. It is not in the URL, as it may hold a secret. After
that, a binary message is a kind of `agent.channels` and its payload, and a text is an error.
"""

import asyncio
from contextlib import suppress
from typing import Annotated

from aiohttp import WSMsgType, web
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from jobsctl.controller.nodes.channels import receive_frame
from jobsctl.controller.service import Controller
from jobsctl.protocol.channels import Kind, frame
from jobsctl.protocol.messages import ProtocolError
from jobsctl.providers.base import Stream
from jobsctl.providers.errors import ProviderError, describe
from jobsctl.server.http.schemas import Exec, read
from jobsctl.server.routes.jobs import JOB
from jobsctl.spec.base.errors import SpecError, problems_of

_SILENCE_SECONDS = 60  # a shell that has nothing to say says that
_Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=30_000)]
_Length = Annotated[int, Field(ge=0, le=65535)]


class _Command(BaseModel, extra="forbid", hide_input_in_errors=True):
    command: _Text | None = None
    terminal: tuple[_Length, _Length, _Text] | None = None  # rows, columns and name


def routes(controller: Controller) -> list[web.RouteDef]:
    async def execute(request: web.Request) -> web.WebSocketResponse:
        where = await read(request, Exec)
        found = await controller.find_node(int(request.match_info["id"]), where.task, where.rank)
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        with suppress(ConnectionError):  # the client has left
            try:
                command = _Command.model_validate_json((await socket.receive()).data or "")
                async with controller.shells.open(*found, command.model_dump()) as stream:
                    await _join(socket, stream)
            except ValidationError as error:
                await socket.send_str(str(SpecError(problems_of(error))))
            except (OSError, EOFError, ProtocolError, ProviderError) as error:
                await socket.send_str(f"The node is gone or out of reach: {describe(error)}.")
            await socket.close()
        return socket

    return [web.get(f"{JOB}/exec", execute)]


async def _join(socket: web.WebSocketResponse, stream: Stream) -> None:
    """Return when the command has ended, or the client has left."""
    both = [asyncio.create_task(way(socket, stream)) for way in (_to_node, _to_client)]
    try:
        await next(asyncio.as_completed(both))
    finally:
        for task in both:
            task.cancel()
        await asyncio.gather(*both, return_exceptions=True)


async def _to_node(socket: web.WebSocketResponse, stream: Stream) -> None:
    async for message in socket:
        if message.type is WSMsgType.BINARY and message.data:
            with suppress(OSError, EOFError):  # its last output may still be on the way
                await stream.send(frame(message.data[0], message.data[1:]))


async def _to_client(socket: web.WebSocketResponse, stream: Stream) -> None:
    kind = 0
    while kind != Kind.EXIT:
        async with asyncio.timeout(_SILENCE_SECONDS):
            kind, payload = await receive_frame(stream)
        await socket.send_bytes(bytes([kind]) + payload)
