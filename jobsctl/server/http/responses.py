"""Replies: one JSON value, or a stream with one to a line."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from aiohttp import web
from pydantic_core import to_json

T = TypeVar("T")

_HEARTBEAT_SECONDS = 20


def reply(value: object) -> web.Response:
    return web.Response(body=to_json(value), content_type="application/json")


async def stream(
    request: web.Request, items: AsyncGenerator[T, None], encode: Callable[[T], bytes] = to_json
) -> web.StreamResponse:
    """The status waits for the first line, so that an error up to then is an ordinary reply."""
    headers = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)

    async def write(line: bytes) -> None:
        await response.prepare(request)
        await response.write(line + b"\n")

    async def beat() -> None:
        """Empty lines keep proxies from hanging up, and let a client tell silence from death."""
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                await write(b"")

    heartbeat = asyncio.create_task(beat())
    try:
        async with aclosing(items):
            async for item in items:
                await write(encode(item))
    except ConnectionError:  # the client has left
        pass
    except Exception:
        if response.prepared and request.transport:  # the client asks again, and hears why then
            request.transport.close()
        raise
    finally:
        heartbeat.cancel()
    return response
