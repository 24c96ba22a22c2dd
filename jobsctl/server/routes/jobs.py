"""The HTTP API for jobs."""

import json

from aiohttp import web
from pydantic import TypeAdapter
from pydantic_core import to_json

from jobsctl.controller.admission.submission import Submission
from jobsctl.controller.background.retention import Retention
from jobsctl.controller.logs.job_logs import Source
from jobsctl.controller.service import Controller
from jobsctl.server.auth.authentication import CALLER
from jobsctl.server.auth.submission_checks import SubmissionChecks, own_key
from jobsctl.server.http import schemas
from jobsctl.server.http.responses import reply, stream
from jobsctl.server.http.schemas import read
from jobsctl.state.tokens import Role
from jobsctl.views import EventInfo, JobFilter, LogChunk

JOB = r"/v1/jobs/{id:-?\d{1,100}}"
_FILTER = TypeAdapter(JobFilter)


def routes(
    controller: Controller, gate: SubmissionChecks, retention: Retention
) -> list[web.RouteDef]:
    return [*_changing_routes(controller, gate), *_reading_routes(controller, retention)]


def _changing_routes(controller: Controller, gate: SubmissionChecks) -> list[web.RouteDef]:
    async def preview(request: web.Request) -> web.Response:
        return reply(await gate.preview(await read(request, Submission)))

    async def submit(request: web.Request) -> web.Response:
        submission = await gate.admit(await read(request, Submission))
        return reply(schemas.JobIds(list(await controller.submitter.submit(submission))))

    async def retry(request: web.Request) -> web.Response:
        asked = await read(request, schemas.Retry)
        await gate.check_retry(asked.ids)
        key = own_key(asked.key)
        job_ids = await controller.submitter.retry(asked.ids, asked.secrets, key, asked.checkpoint)
        return reply(schemas.JobIds(list(job_ids)))

    async def cancel(request: web.Request) -> web.Response:
        return reply(schemas.JobIds(await controller.cancel(await _job_ids(request))))

    async def delete(request: web.Request) -> web.Response:
        await controller.delete(await _job_ids(request))
        return reply({})

    async def preempt(request: web.Request) -> web.Response:
        asked = await read(request, schemas.Preempt)
        await controller.preempt(_job_id(request), asked.rank, asked.notice)
        return reply({})

    return [
        web.post("/v1/previews", preview),
        web.post("/v1/jobs", submit),
        web.post("/v1/retries", retry),
        web.post("/v1/cancellations", cancel),
        web.post("/v1/deletions", delete),
        web.post(f"{JOB}/preemptions", preempt),
    ]


def _reading_routes(controller: Controller, retention: Retention) -> list[web.RouteDef]:
    async def find(request: web.Request) -> web.Response:
        query = {**request.query, "statuses": request.query.getall("statuses", [])}
        return reply(await controller.jobs(_FILTER.validate_python(query)))

    async def show(request: web.Request) -> web.Response:
        return reply(await controller.show(_job_id(request)))

    async def checkpoints(request: web.Request) -> web.Response:
        return reply(await controller.checkpoints(_job_id(request)))

    async def watch(request: web.Request) -> web.StreamResponse:
        return await stream(request, controller.watch(_job_id(request)))

    async def logs(request: web.Request) -> web.StreamResponse:
        asked = await read(request, schemas.Logs)
        await retention.check_logs_kept(_job_id(request))
        offsets = {Source(task, attempt, rank): at for task, attempt, rank, at in asked.offsets}
        chunks = controller.logs(_job_id(request), asked.task, asked.follow, asked.tail, offsets)
        return await stream(request, chunks, _encode_chunk)

    async def events(request: web.Request) -> web.StreamResponse:
        asked = await read(request, schemas.Events)
        history = controller.events(asked.job, asked.after, asked.follow)
        return await stream(request, history, _encode_event)

    async def endings(request: web.Request) -> web.StreamResponse:
        return await stream(request, controller.endings(await _job_ids(request)))

    return [
        web.get("/v1/jobs", find),
        web.get(JOB, show),
        web.get(f"{JOB}/checkpoints", checkpoints),
        web.get(f"{JOB}/watch", watch),
        web.get(f"{JOB}/logs", logs),
        web.post(f"{JOB}/logs", logs),  # the offsets of many attempts outgrow a URL
        web.post("/v1/endings", endings),
        web.get("/v1/events", events),
    ]


def _job_id(request: web.Request) -> int:
    return int(request.match_info["id"])


async def _job_ids(request: web.Request) -> list[int]:
    return (await read(request, schemas.Jobs)).ids


def _encode_event(event: EventInfo) -> bytes:
    """A provider's exact request holds the controller's config, which is not for every user."""
    if CALLER.get().role is not Role.ADMIN and "launch" in event.data:
        event.data["launch"].pop("request")
    return to_json(event)


def _encode_chunk(chunk: LogChunk) -> bytes:
    """Bytes that are not UTF-8 travel as lone surrogates, so that they can be restored."""
    return json.dumps({**vars(chunk), "data": chunk.data.decode(errors="surrogateescape")}).encode()
