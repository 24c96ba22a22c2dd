"""Responses: a single JSON value, an array that is sent in pages, or a stream of JSON lines."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import TypeVar

from aiohttp import web
from pydantic_core import to_json

T = TypeVar("T")

_HEARTBEAT_SECONDS = 20


def reply(value: object) -> web.Response:
    """Return the value as a JSON response."""
    return web.Response(body=to_json(value), content_type="application/json")


async def reply_in_pages(
    request: web.Request, pages: AsyncGenerator[list[T], None]
) -> web.StreamResponse:
    """Send the items of all pages as one JSON array, without holding them all."""
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    separator = b"["
    with _closing_on_error(request, response):
        async with aclosing(pages):
            async for page in pages:
                if page:
                    await response.prepare(request)
                    await response.write(separator + to_json(page)[1:-1])
                    separator = b","
        await response.prepare(request)
        await response.write(b"]" if separator == b"," else b"[]")
    return response


async def stream(
    request: web.Request, items: AsyncGenerator[T, None], encode: Callable[[T], bytes] = to_json
) -> web.StreamResponse:
    """Send the items as JSON lines.

    The headers wait for the first line, so that an error before it is an ordinary error response.
    """
    headers = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)

    async def write(line: bytes) -> None:
        await response.prepare(request)
        await response.write(line + b"\n")

    async def send_heartbeats() -> None:
        """Send empty lines, so that neither a proxy nor the client times out."""
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                await write(b"")

    heartbeat = asyncio.create_task(send_heartbeats())
    try:
        with _closing_on_error(request, response):
            async with aclosing(items):
                async for item in items:
                    await write(encode(item))
    finally:
        heartbeat.cancel()
    return response


@contextmanager
def _closing_on_error(request: web.Request, response: web.StreamResponse) -> Iterator[None]:
    try:
        yield
    except ConnectionError:  # the client has disconnected
        pass
    except Exception:
        if response.prepared and request.transport:  # the client retries, and then gets the error
            request.transport.close()
        raise
