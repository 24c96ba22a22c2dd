"""The route table: each route's purpose, types and access rule.

A route that is not listed here is for admins only.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from aiohttp import web

from jobsctl.controller.admission.submission import Submission
from jobsctl.server.http import schemas
from jobsctl.state.spend import Spend
from jobsctl.state.tokens import Token
from jobsctl.views import (
    CheckpointInfo,
    EventInfo,
    Finding,
    JobFilter,
    JobInfo,
    LogChunk,
    PoolInfo,
    Preview,
    Totals,
)


class Who(Enum):
    """Who may use a route. The values appear in the OpenAPI document."""

    ANYONE = "Anyone, without a token"
    BROWSER = "Any token, or a browser that came by a one-time link"
    TEAM = "Any token"
    USERS = "Users and admins"
    JOB_OWNER = "The job's owner, and admins"
    JOBS_OWNER = "The owner of all the jobs in `ids`, and admins"
    UPLOADER = "The user who began the upload, and admins"
    ADMINS = "Admins"


@dataclass(frozen=True)
class Operation:
    """The description of one route."""

    who: Who
    summary: str
    request: Any = None  # the type of the body, or for GET of the query
    response: Any = None
    streams: bool = False  # the response is a stream of JSON lines
    in_dashboard: bool = False  # open to the token that the dashboard's page holds


_JOB = "/v1/jobs/{id}"
_CHECKPOINT = "/v1/jobs/{job}/tasks/{task}/checkpoint"
_UPLOAD = "/v1/uploads/{run}"
_POOL = "/v1/pools/{name}"
_UI = {"in_dashboard": True}  # marks the routes that the dashboard may use
_UI_STREAM = {"streams": True, "in_dashboard": True}
_LOGS = Operation(Who.JOB_OWNER, "A job's output", schemas.Logs, LogChunk, **_UI_STREAM)

OPERATIONS = {
    "GET /healthz": Operation(Who.ANYONE, "Whether the controller answers"),
    "GET /": Operation(Who.BROWSER, "The dashboard"),
    "GET /static/{name}": Operation(Who.BROWSER, "A file of the dashboard"),
    "GET /metrics": Operation(Who.TEAM, "Metrics, in Prometheus's text format"),
    "GET /v1/openapi.json": Operation(Who.TEAM, "This document"),
    "GET /v1/controller": Operation(
        Who.TEAM, "The controller, and who is calling", None, schemas.ControllerInfo, **_UI
    ),
    "GET /v1/overview": Operation(Who.TEAM, "Current totals", None, Totals, **_UI_STREAM),
    "GET /v1/spend": Operation(
        Who.TEAM, "Cost by hour and user", schemas.Since, list[Spend], **_UI
    ),
    "GET /v1/jobs": Operation(Who.TEAM, "List jobs", JobFilter, list[JobInfo], **_UI),
    f"GET {_JOB}": Operation(Who.TEAM, "A job, with its attempts", None, JobInfo, **_UI),
    f"GET {_JOB}/watch": Operation(Who.TEAM, "Follow a job", None, JobInfo, **_UI_STREAM),
    "POST /v1/endings": Operation(Who.TEAM, "Each job as it ends", schemas.Jobs, JobInfo, True),
    "GET /v1/events": Operation(Who.TEAM, "Job events", schemas.Events, EventInfo, **_UI_STREAM),
    "POST /v1/tickets": Operation(
        Who.TEAM, "A one-time link to the dashboard", schemas.Port, schemas.Ticket
    ),
    "POST /v1/previews": Operation(Who.USERS, "What a submission would do", Submission, Preview),
    "POST /v1/jobs": Operation(Who.USERS, "Submit", Submission, schemas.JobIds),
    "POST /v1/uploads": Operation(Who.USERS, "Begin an upload, to a store that a preview named"),
    f"POST {_UPLOAD}/locate": Operation(Who.UPLOADER, "Find contents that need not be sent"),
    f"PUT {_UPLOAD}/packs/{{name}}": Operation(Who.UPLOADER, "Send a pack of contents"),
    f"PUT {_UPLOAD}/manifests/{{position}}": Operation(Who.UPLOADER, "Send a tree's manifest"),
    f"GET {_JOB}/logs": _LOGS,
    f"POST {_JOB}/logs": _LOGS,
    f"POST {_JOB}/preemptions": Operation(Who.JOB_OWNER, "Preempt a node", schemas.Preempt),
    f"GET {_CHECKPOINT}": Operation(
        Who.JOB_OWNER, "A checkpoint's manifest, by default the latest", schemas.Checkpoint
    ),
    f"GET {_JOB}/checkpoints": Operation(
        Who.JOB_OWNER, "The stored checkpoints", None, list[CheckpointInfo]
    ),
    f"GET {_CHECKPOINT}/content": Operation(Who.JOB_OWNER, "Read a range of a checkpoint"),
    "POST /v1/cancellations": Operation(
        Who.JOBS_OWNER, "Cancel", schemas.Jobs, schemas.JobIds, **_UI
    ),
    "POST /v1/retries": Operation(Who.JOBS_OWNER, "Retry", schemas.Retry, schemas.JobIds, **_UI),
    "POST /v1/deletions": Operation(Who.JOBS_OWNER, "Delete ended jobs", schemas.Jobs),
    f"GET {_JOB}/exec": Operation(Who.JOB_OWNER, "A WebSocket to a shell on a node", schemas.Exec),
    "GET /v1/pools": Operation(Who.TEAM, "List pools", None, list[PoolInfo], **_UI),
    f"GET {_POOL}": Operation(Who.TEAM, "A pool, with its workers", None, PoolInfo),
    f"PUT {_POOL}": Operation(Who.ADMINS, "Create or replace a pool", Submission),
    f"PATCH {_POOL}": Operation(Who.ADMINS, "Resize a pool", schemas.Resize),
    f"DELETE {_POOL}": Operation(Who.ADMINS, "Take a pool down"),
    "POST /v1/checks": Operation(
        Who.ADMINS, "Enable the providers that work", schemas.Check, dict[str, list[Finding]]
    ),
    "GET /v1/tokens": Operation(Who.ADMINS, "List tokens", None, list[Token]),
    "POST /v1/tokens": Operation(Who.ADMINS, "Create a token", schemas.NewToken, schemas.TokenText),
    "DELETE /v1/tokens/{token}": Operation(Who.ADMINS, "Revoke a token"),
    "GET /v1/backup": Operation(Who.ADMINS, "The controller's state, as a tar archive"),
}
_UNLISTED = Operation(Who.ADMINS, "")
_NO_ROUTE = Operation(Who.TEAM, "", in_dashboard=True)


def operation_of(route: web.AbstractRoute) -> Operation:
    """Look a route up in the table."""
    if route.resource is None:  # its handler only returns 404 or 405
        return _NO_ROUTE
    method = "GET" if route.method == "HEAD" else route.method
    return OPERATIONS.get(f"{method} {route.resource.canonical}", _UNLISTED)
