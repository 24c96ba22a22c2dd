"""The web application: its parts, its routes, and how errors become replies."""

import asyncio
import logging
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from jobsctl.controller.background.notifications import Notifier
from jobsctl.controller.background.retention import Retention
from jobsctl.controller.background.spend import SpendRecorder
from jobsctl.controller.service import Controller
from jobsctl.controller.views.stats import Stats
from jobsctl.errors import JobsctlError
from jobsctl.server.auth.authentication import Authenticator
from jobsctl.server.auth.authorization import Authorization
from jobsctl.server.auth.submission_checks import SubmissionChecks
from jobsctl.server.http.version_check import VersionCheck
from jobsctl.server.idle_shutdown import Idleness
from jobsctl.server.listeners import Listeners
from jobsctl.server.log_setup import log_status
from jobsctl.server.routes import dashboard, exec, jobs, pools, staging, system, tokens
from jobsctl.server.routes.metrics import Metrics
from jobsctl.spec.base.errors import SpecError, problems_of
from jobsctl.state.tokens import Tokens

log = logging.getLogger(__name__)

_LARGEST_BODY = 64 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def make_app(controller: Controller, sites: Listeners, idleness: Idleness) -> web.Application:
    components, registry = controller.components, controller.components.registry
    callers, gate = (
        Authenticator(Tokens(registry.store.database, components.clock)),
        SubmissionChecks(controller),
    )
    overview, meter, notifier = Stats(registry), SpendRecorder(components), Notifier(components)
    metrics, retention = Metrics(sites.home, overview, notifier), Retention(components)
    observers = (overview, meter, notifier, metrics, idleness)
    registry.observers += [log_status, *(part.observe for part in observers)]

    async def chores(app: web.Application) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(part.run()) for part in (meter, notifier, retention)]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    app = web.Application(
        middlewares=[
            _errors_as_json,
            Authorization(callers, registry).enforce,
            VersionCheck(is_replaceable=sites.listener is None).enforce,
            idleness.notice,
            gate.guard_uploads,
        ],
        client_max_size=_LARGEST_BODY,
    )
    app.cleanup_ctx.append(chores)
    app.on_response_prepare.append(_add_headers)
    app.add_routes(jobs.routes(controller, gate, retention))
    app.add_routes(system.routes(controller, sites, metrics))
    app.add_routes(staging.routes(components.files))
    app.add_routes(pools.routes(controller, gate))
    app.add_routes(exec.routes(controller))
    app.add_routes(tokens.routes(callers))
    app.add_routes(dashboard.routes(callers.tokens, overview, meter, sites.open_loopback))
    return app


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        status, message = 400, str(SpecError(problems_of(error)))
    except JobsctlError as error:
        status, message = error.http_status, str(error)
    except web.HTTPException as error:
        status, message = error.status, error.text or error.reason
        if error is request.match_info.http_exception:
            message = f"There is no {request.method} {request.path}. See GET /v1/openapi.json."
    except Exception as error:
        log.exception("%s %s failed", request.method, request.path)
        status, message = 500, f"The controller failed: {error!r}. Its log has the details."
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    if request.path == "/":  # a person is reading
        return web.Response(text=message, status=status, headers=challenge)
    return web.json_response({"error": message}, status=status, headers=challenge)
