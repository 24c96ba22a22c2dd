"""Who is calling: the home's owner on the socket, or the holder of a token on the network."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from aiohttp import web

from jobsctl.accounts import local_user
from jobsctl.errors import JobsctlError
from jobsctl.state.tokens import Role, Scope, Token, Tokens

CALLER = ContextVar[Token]("caller")


class UnauthorizedError(JobsctlError):
    http_status = 401


class ForbiddenError(JobsctlError):
    http_status = 403


def is_local(request: web.Request) -> bool:
    """Only the home's owner can open its socket."""
    connection = request.get_extra_info("socket")
    return connection is not None and connection.family == socket.AF_UNIX


def page_cookie(request: web.Request) -> str:
    """A browser shares its cookies among the ports of a host."""
    return f"jobsctl-page-{request.url.port}"


@dataclass
class Authenticator:
    tokens: Tokens
    _at_work: dict[asyncio.Task[object], Token] = field(default_factory=dict)

    async def identify(self, request: web.Request, for_page: bool) -> Token:
        """A cookie counts only for the page's files, so no other site can borrow a login."""
        if is_local(request):
            return Token(None, local_user(), Role.ADMIN)
        scheme, _, text = request.headers.get("Authorization", "").partition(" ")
        offered = [(text, {Scope.API, Scope.DASHBOARD})] if scheme.lower() == "bearer" else []
        if for_page:
            offered += [(request.query.get("ticket", ""), {Scope.TICKET})]
            offered += [(request.cookies.get(page_cookie(request), ""), {Scope.PAGE})]
        for text, scopes in offered:
            if text and (token := await self.tokens.find(text)) and token.scope in scopes:
                return token
        if for_page:
            raise UnauthorizedError("Open the dashboard with `jobsctl dashboard`, for a new link.")
        raise UnauthorizedError(
            "The token is missing, unknown, expired or revoked. Ask an admin for one, and run"
            " `jobsctl login`."
        )

    @contextmanager
    def serving(self, caller: Token) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        CALLER.set(caller)
        self._at_work[task] = caller
        try:
            yield
        finally:
            del self._at_work[task]

    async def revoke(self, token_id: int) -> bool:
        """Its open streams and shells end with it."""
        was_there = await self.tokens.revoke(token_id)
        for task, caller in self._at_work.items():
            if caller.origin == token_id and task is not asyncio.current_task():
                task.cancel()
        return was_there
