"""Holds every request to what `operations` says of its route."""

import logging
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.server.auth.authentication import Authenticator, ForbiddenError
from jobsctl.server.auth.submission_checks import check_upload
from jobsctl.server.http.route_table import Operation, Who, operation_of
from jobsctl.server.http.schemas import read
from jobsctl.state.tokens import Role, Scope, Token

log = logging.getLogger(__name__)


class _Ids(BaseModel, defer_build=True):
    """Whatever else the body holds."""

    ids: list[int]


@dataclass(frozen=True)
class Authorization:
    callers: Authenticator
    registry: JobRegistry

    @web.middleware
    async def enforce(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        operation = operation_of(request.match_info.route)
        if operation.who is Who.ANYONE:
            return await handler(request)
        caller = await self.callers.identify(request, for_page=operation.who is Who.BROWSER)
        with self.callers.serving(caller):
            if operation.who is not Who.BROWSER:
                await self._check(request, operation, caller)
            if caller.id and operation.who not in (Who.BROWSER, Who.TEAM, Who.UPLOADER):
                facts = {"user": caller.user, "token": caller.origin, "from": request.remote}
                log.info("%s %s", request.method, request.path, extra={"facts": facts})
            return await handler(request)

    async def _check(self, request: web.Request, operation: Operation, caller: Token) -> None:
        if caller.scope is Scope.DASHBOARD and not operation.in_dashboard:
            raise ForbiddenError("The dashboard cannot do that.")
        if caller.role is Role.ADMIN or operation.who is Who.TEAM:
            return
        if caller.role is Role.VIEWER:
            raise ForbiddenError(f"The token of {caller.user} is only for looking at jobs.")
        path = request.match_info
        match operation.who:
            case Who.USERS:
                pass
            case Who.JOB_OWNER:
                await self._check_jobs(caller, [int(path.get("id") or path["job"])])
            case Who.JOBS_OWNER:
                await self._check_jobs(caller, (await read(request, _Ids)).ids)
            case Who.UPLOADER:
                await check_upload(self.registry, caller, path["run"])
            case _:
                raise ForbiddenError("Only an admin may do that.")

    async def _check_jobs(self, caller: Token, job_ids: list[int]) -> None:
        for job in await self.registry.get_all(job_ids):
            if job.request.user != caller.user:
                raise ForbiddenError(f"Job {job.id} is for {job.request.user} and admins only.")
