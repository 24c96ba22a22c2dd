"""The routes for worker pools."""

from aiohttp import web

from jobsctl.controller.admission.submission import Submission
from jobsctl.controller.admission.submission_checks import SubmissionChecks
from jobsctl.controller.service import Controller
from jobsctl.server.auth.authentication import CALLER
from jobsctl.server.http.responses import reply
from jobsctl.server.http.schemas import Resize, parse_request

_POOL = "/v1/pools/{name}"


def routes(controller: Controller, checks: SubmissionChecks) -> list[web.RouteDef]:
    pools = controller.pools

    async def list_all(request: web.Request) -> web.Response:
        by_name = sorted(pools.pool_index.pools.items())
        return reply([await pools.describe(pool) for _, pool in by_name])

    async def show(request: web.Request) -> web.Response:
        return reply(await pools.describe(pools.pool_index.get(request.match_info["name"])))

    async def apply(request: web.Request) -> web.Response:
        submission = await checks.admit(CALLER.get(), await parse_request(request, Submission))
        await controller.submitter.apply_pool(request.match_info["name"], submission)
        return reply({})

    async def resize(request: web.Request) -> web.Response:
        size = await parse_request(request, Resize)
        await pools.resize(request.match_info["name"], size.workers)
        return reply({})

    async def down(request: web.Request) -> web.Response:
        await pools.down(request.match_info["name"])
        return reply({})

    return [
        web.get("/v1/pools", list_all),
        web.get(_POOL, show),
        web.put(_POOL, apply),
        web.patch(_POOL, resize),
        web.delete(_POOL, down),
    ]
