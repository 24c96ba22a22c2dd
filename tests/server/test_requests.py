"""The HTTP API, used without the Python client."""

import asyncio
import getpass

from aiohttp import web
from aiohttp.test_utils import TestServer

from jobsctl.server.http.responses import stream

PLAIN = {"spec": {"tasks": [{"run": "echo hello"}]}}


async def test_a_submission_on_the_socket_is_its_owners(team):
    (job_id,) = (await team.owner.client.api.call("POST", "/v1/jobs", json=PLAIN))["job_ids"]
    assert (await team.owner.client.job(job_id).wait()).user == getpass.getuser()


async def test_what_is_not_understood_is_refused_by_name(team):
    token = (await team.token("root", "admin"))["token"]
    job = await team.owner.submit("echo hello")
    await job.wait()
    for method, path, body, words in [
        ("GET", "/v1/jobs?status=FAILED", None, "status"),
        ("GET", "/v1/jobs?limit=-1", None, "`limit` cannot be -1"),
        ("GET", f"/v1/jobs?sweep={2**64}", None, "`sweep` cannot be"),
        ("POST", f"/v1/jobs/{job.id}/logs", {"offsets": [[0, 1, 0, 2**63 - 1]]}, "offsets"),
        ("POST", f"/v1/jobs/{job.id}/preemptions?rank=-1", None, "rank"),
        ("POST", f"/v1/jobs/{job.id}/preemptions?rank=1", {"notice": 1}, "not both"),
        ("POST", "/v1/tokens", {"user": "two words"}, "letters, digits"),
        ("GET", "/v1/job", None, "openapi.json"),
    ]:
        status, text = await team.ask(method, path, token, json=body)
        assert 400 <= status < 500 and words in text, (path, status, text)


async def test_a_stream_that_fails_midway_is_cut_off_whatever_the_error():
    async def lines():
        yield 1
        raise OSError

    async def handler(request):
        try:
            return await stream(request, lines())
        except OSError:
            return web.json_response({"error": "as the application answers"}, status=500)

    app = web.Application()
    app.router.add_get("/", handler)
    async with TestServer(app) as server:
        reader, writer = await asyncio.open_connection(server.host, server.port)
        writer.write(b"GET / HTTP/1.1\r\nHost: controller\r\nConnection: close\r\n\r\n")
        assert (await reader.read()).endswith(b"\r\n1\n\r\n")  # and no second reply
        writer.close()
