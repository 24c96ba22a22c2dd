"""The middleware that rejects a client of an incompatible version, and says what to upgrade."""

import os
import re

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from jobsctl import __version__
from jobsctl.server.auth.authentication import is_local


def version_check(is_replaceable: bool) -> Middleware:
    """Return the middleware. Versions that differ only in their third number are compatible.

    If `is_replaceable`, a newer local client is told to replace this controller with its own.
    """

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        version = request.headers.get("Jobsctl-Version", __version__)
        theirs, ours = _numbers(version), _numbers(__version__)
        may_replace = theirs > ours and is_replaceable and is_local(request)
        if theirs[:2] == ours[:2] and not may_replace:
            return await handler(request)
        advice = "Upgrade the controller and restart it" if theirs > ours else "Upgrade this client"
        message = f"This client is jobsctl {version}, and the controller {__version__}. {advice}."
        replace = os.getpid() if may_replace else None
        return web.json_response({"error": message, "replace": replace}, status=426)

    return check


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version, re.ASCII)[:3]]
