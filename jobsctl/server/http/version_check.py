"""Each request names its client's version. One that does not fit is told what to upgrade."""

import os
import re
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from jobsctl import __version__
from jobsctl.server.auth.authentication import is_local


@dataclass(frozen=True)
class VersionCheck:
    """Releases that differ only in their third number work together."""

    is_replaceable: bool  # a client could start one just like it

    @web.middleware
    async def enforce(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        version = request.headers.get("Jobsctl-Version", __version__)
        theirs, ours = _numbers(version), _numbers(__version__)
        may_replace = theirs > ours and self.is_replaceable and is_local(request)
        if theirs[:2] == ours[:2] and not may_replace:
            return await handler(request)
        older = "Upgrade the controller, and restart it" if theirs > ours else "Upgrade this client"
        message = f"This client is jobsctl {version}, and the controller {__version__}. {older}."
        replace = os.getpid() if may_replace else None
        return web.json_response({"error": message, "replace": replace}, status=426)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version, re.ASCII)[:3]]
