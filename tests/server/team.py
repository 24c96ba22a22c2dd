"""A controller that listens on the network, and the people who use it."""

import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

import jobsctl
from jobsctl.client import daemon
from jobsctl.client.login import Login, store_login
from jobsctl.home import Home
from tests.harness import COMMAND, Installation, open_installation, until

OPEN_TO_ALL = {"team": {"allow": ["local"]}}


class Team:
    """`owner` is a Site on the controller's own machine."""

    def __init__(self, owner, stack, prefix=(), host="127.0.0.1", flags=("--self-signed",)):
        self.owner = owner
        self.endpoint = self.fingerprint = self.process = None
        self._stack, self._prefix, self._flags = stack, prefix, flags
        self._address = f"{host}:0"

    async def start(self):
        """A second time, on the same port."""
        home = self.owner.home
        home.create()
        with home.controller_log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._prefix, "env", f"JOBSCTL_HOME={home.path}", COMMAND, "controller", "run",
                 "--listen", self._address, *self._flags],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip
        await until(lambda: daemon.is_listening(home) or self.process.poll() is not None)
        assert self.process.poll() is None, home.controller_log.read_text()
        await self.learn_address()

    async def learn_address(self):
        facts = await self.owner.client.api.call("GET", "/v1/controller")
        self.endpoint, self.fingerprint = facts["listen"], facts["fingerprint"]
        self._address = self.endpoint.partition("//")[2]

    def kill(self):
        self.process.kill()
        self.process.wait()

    async def token(self, user, role="user", **more):
        """Its `id` and its text, `token`."""
        body = {"user": user, "role": role, **more}
        return await self.owner.client.api.call("POST", "/v1/tokens", json=body)

    async def member(self, user, role="user"):
        """A Site on a computer of their own, logged in."""
        home = Home(self.owner.path / f"{user}-home")
        token = (await self.token(user, role))["token"]
        store_login(home, Login(self.endpoint, token, self.fingerprint))
        client = await self._stack.enter_async_context(jobsctl.connect(home.path))
        return Installation(self.owner.path, client)

    async def ask(self, method, path, token=None, **more):
        """The status and text of a bare HTTP request. Of a stream, only its status."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        headers |= more.pop("headers", {})
        tls = Login(self.endpoint, "", self.fingerprint).tls()
        async with (
            aiohttp.ClientSession(self.endpoint) as session,
            session.request(method, path, headers=headers, ssl=tls, **more) as reply,
        ):
            is_whole = reply.content_type not in ("application/x-ndjson", "application/gzip")
            return reply.status, await reply.text() if is_whole else ""


@asynccontextmanager
async def open_team(path, home=None, **options):
    """With a `home`, its controller is started if need be, and left running."""
    async with (
        open_installation(path, home, keep_controller=bool(home)) as owner,
        AsyncExitStack() as stack,
    ):
        owner.configure(OPEN_TO_ALL)
        team = Team(owner, stack, **options)
        await (team.learn_address() if daemon.is_listening(owner.home) else team.start())
        yield team


@asynccontextmanager
async def receiver(answer):
    """A web server on loopback. Yields its URL, and the JSON bodies that it has been sent."""
    bodies = []

    async def handle(request):
        bodies.append(await request.json())
        return await answer(bodies[-1])

    app = web.Application()
    app.router.add_post("/{anything:.*}", handle)
    async with TestServer(app) as server:
        yield str(server.make_url("/hook")), bodies


def as_version(version):
    """The command of another release."""
    program = f"import jobsctl; jobsctl.__version__ = {version!r}; import jobsctl.__main__"
    return [sys.executable, "-P", "-c", program]


async def cli(site, *arguments, **options):
    """For when this process has to answer meanwhile."""
    return await asyncio.to_thread(site.cli, *arguments, **options)


def log_of(site):
    lines = site.home.controller_log.read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]
