"""A controller that listens on the network, and clients that are logged in to it."""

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
    """A listening controller. `owner` is the installation on the controller's own machine."""

    def __init__(self, owner, stack, prefix=(), host="127.0.0.1", flags=("--self-signed",)):
        self.owner = owner
        self.endpoint = self.fingerprint = self.process = None
        self._stack, self._prefix, self._flags = stack, prefix, flags
        self._address = f"{host}:0"

    async def start(self):
        """Start the controller. A restart uses the same port."""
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
        await self.read_address()

    async def read_address(self):
        info = await self.owner.client.api.call("GET", "/v1/controller")
        self.endpoint, self.fingerprint = info["listen"], info["fingerprint"]
        self._address = self.endpoint.partition("//")[2]

    def kill(self):
        self.process.kill()
        self.process.wait()

    async def token(self, user, role="user", **more):
        """Create a token, and return its `id` and its text, `token`."""
        body = {"user": user, "role": role, **more}
        return await self.owner.client.api.call("POST", "/v1/tokens", json=body)

    async def member(self, user, role="user", **more):
        """Return an installation with a home of its own, logged in as that user."""
        home = Home(self.owner.path / f"{user}-home")
        token = (await self.token(user, role, **more))["token"]
        store_login(home, Login(self.endpoint, token, self.fingerprint))
        client = await self._stack.enter_async_context(jobsctl.connect(home.path))
        return Installation(self.owner.path, client)

    async def ask(self, method, path, token=None, **more):
        """Make a bare HTTP request, and return its status and text. A stream's text is empty."""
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
    """Open a team. With a `home`, its controller is started if needed, and left running."""
    async with (
        open_installation(path, home, keep_controller=bool(home)) as owner,
        AsyncExitStack() as stack,
    ):
        owner.configure(OPEN_TO_ALL)
        team = Team(owner, stack, **options)
        await (team.read_address() if daemon.is_listening(owner.home) else team.start())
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
    """Return a command line that runs jobsctl as if it were another version."""
    program = f"import jobsctl; jobsctl.__version__ = {version!r}; import jobsctl.__main__"
    return [sys.executable, "-P", "-c", program]


async def cli(installation, *arguments, **options):
    """Run a command in a thread, for tests that must serve requests meanwhile."""
    return await asyncio.to_thread(installation.cli, *arguments, **options)


def log_of(installation):
    """Return the JSON entries of the controller's log."""
    lines = installation.home.controller_log.read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]
