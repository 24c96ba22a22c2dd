"""The HTTP API for tokens."""

from aiohttp import web

from jobsctl.errors import InvalidInputError
from jobsctl.server.auth.authentication import Authenticator
from jobsctl.server.http.responses import reply
from jobsctl.server.http.schemas import NewToken, TokenText, read


def routes(callers: Authenticator) -> list[web.RouteDef]:
    async def find(request: web.Request) -> web.Response:
        return reply(await callers.tokens.issued())

    async def create(request: web.Request) -> web.Response:
        asked = await read(request, NewToken)
        return reply(TokenText(*await callers.tokens.create(asked.user, asked.role, asked.seconds)))

    async def revoke(request: web.Request) -> web.Response:
        if not await callers.revoke(token_id := int(request.match_info["token"])):
            raise InvalidInputError(f"There is no token {token_id}. See `jobsctl token list`.")
        return reply({})

    return [
        web.get("/v1/tokens", find),
        web.post("/v1/tokens", create),
        web.delete(r"/v1/tokens/{token:\d{1,18}}", revoke),
    ]
