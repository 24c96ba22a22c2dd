"""The routes that create, list and revoke tokens. `auth/authentication.py` checks them."""

from aiohttp import web

from jobsctl.errors import InvalidInputError
from jobsctl.server.auth.authentication import Authenticator
from jobsctl.server.http.responses import reply
from jobsctl.server.http.schemas import NewToken, TokenText, parse_request


def routes(authenticator: Authenticator) -> list[web.RouteDef]:
    async def list_all(request: web.Request) -> web.Response:
        return reply(await authenticator.tokens.issued())

    async def create(request: web.Request) -> web.Response:
        body = await parse_request(request, NewToken)
        token_id, text = await authenticator.tokens.create(body.user, body.role, body.seconds)
        return reply(TokenText(token_id, text))

    async def revoke(request: web.Request) -> web.Response:
        if not await authenticator.revoke(token_id := int(request.match_info["token"])):
            raise InvalidInputError(f"There is no token {token_id}. See `jobsctl token list`.")
        return reply({})

    return [
        web.get("/v1/tokens", list_all),
        web.post("/v1/tokens", create),
        web.delete(r"/v1/tokens/{token:\d{1,18}}", revoke),
    ]
