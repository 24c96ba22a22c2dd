"""The dashboard's routes: its files and data, and signing in by a one-time link."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from jobsctl.controller.background.spend import SpendRecorder
from jobsctl.controller.views.stats import Stats
from jobsctl.server.auth.authentication import CALLER, UnauthorizedError, is_local, page_cookie
from jobsctl.server.http.responses import reply, stream
from jobsctl.server.http.schemas import Port, Since, Ticket, parse_request
from jobsctl.server.listeners import Listeners
from jobsctl.state.tokens import Scope, Tokens

_TICKET_SECONDS = 300
_SESSION_SECONDS = 7 * 86400
_STATIC = files("jobsctl.server") / "static"
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def routes(
    tokens: Tokens, stats: Stats, recorder: SpendRecorder, listeners: Listeners
) -> list[web.RouteDef]:
    async def derive_token(scope: Scope, seconds: float) -> str:
        """Create a token of a narrower scope, which is revoked together with the caller's."""
        caller = CALLER.get()
        return (await tokens.create(caller.user, caller.role, seconds, scope, caller.origin))[1]

    async def ticket(request: web.Request) -> web.Response:
        port = (await parse_request(request, Port)).port
        origin = await listeners.open_loopback(port) if is_local(request) else None
        return reply(Ticket(await derive_token(Scope.TICKET, _TICKET_SECONDS), origin))

    async def page(request: web.Request) -> web.Response:
        response = web.Response(content_type="text/html")
        session = ""
        if (caller := CALLER.get()).scope is Scope.TICKET:
            if not await tokens.revoke(caller.id):
                raise UnauthorizedError("This link has already been used.")
            session = await derive_token(Scope.DASHBOARD, _SESSION_SECONDS)
            text = await derive_token(Scope.PAGE, _SESSION_SECONDS)
            response.set_cookie(
                page_cookie(request), text, max_age=_SESSION_SECONDS, httponly=True, samesite="Lax"
            )
        response.text = (_STATIC / "index.html").read_text("utf-8").replace("{session}", session)
        return response

    async def static(request: web.Request) -> web.Response:
        file = _STATIC / request.match_info["name"]
        if not file.is_file():
            raise web.HTTPNotFound
        kind = _TYPES[PurePath(file.name).suffix]
        return web.Response(text=file.read_text("utf-8"), content_type=kind)

    async def totals(request: web.Request) -> web.StreamResponse:
        return await stream(request, stats.follow())

    async def spend(request: web.Request) -> web.Response:
        return reply(await recorder.spend_since((await parse_request(request, Since)).since))

    return [
        web.get("/", page, allow_head=False),
        web.get(r"/static/{name:[a-z]{1,30}\.(?:js|css|svg)}", static),
        web.post("/v1/tickets", ticket),
        web.get("/v1/overview", totals),
        web.get("/v1/spend", spend),
    ]
