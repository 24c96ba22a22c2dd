"""Every call to Google's REST APIs: at a limited rate, and with our own errors."""

import asyncio
import json
import os
from functools import partial
from typing import TYPE_CHECKING

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.aio.tasks import Supervisor, monotonic
from jobsctl.providers.errors import CredentialsError, OutcomeUnknownError, RefusedError, describe
from jobsctl.providers.gcp.credentials import AccessToken, sign_in
from jobsctl.providers.gcp.errors import from_operation, from_reply
from jobsctl.providers.vm.api import Client, Json
from jobsctl.providers.vm.pacing import RateLimit

if TYPE_CHECKING:
    from aiohttp import ClientSession

_REPLY_SECONDS = 150  # Google holds a wait for an operation for two minutes
_SIGN_IN_SECONDS = 5  # how long a failure to sign in stands


class Api(Client):
    """A path is relative to the service's address. One that starts with `~` is in our project."""

    def __init__(self, background: Supervisor) -> None:
        self._session: ClientSession | None = None
        self._passes = SingleFlight(background)
        self._limit = RateLimit(100, 20)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def reread_credentials(self) -> None:
        self._passes.forget()

    async def project(self) -> str:
        return (await self._pass()).project

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        /,
        service: str = "compute",
        **query: str,
    ) -> Json:
        return await self._limit.call(partial(self._send, service, method, path, body, query))

    async def pages(self, path: str, /, key: str = "items", **query: str) -> list[Json]:
        if "fields" in query:
            query["fields"] = f"nextPageToken,{key}({query['fields']})"
        items = []
        while True:
            page = await self.call("GET", path, **query)
            items += page.get(key, [])
            if not page.get("nextPageToken"):
                return items
            query["pageToken"] = page["nextPageToken"]

    async def change(self, method: str, path: str, body: Json | None = None, /) -> None:
        await self.finish(await self.call(method, path, body))

    async def finish(self, operation: Json) -> None:
        while operation["status"] != "DONE":
            operation = await self.follow(operation, wait=True)
        if "error" in operation:
            raise from_operation(operation)

    async def follow(self, operation: Json, *, wait: bool) -> Json:
        path = path_of(operation["selfLink"])
        try:
            return await (self.call("POST", f"{path}/wait") if wait else self.call("GET", path))
        except RefusedError as error:  # the operation goes on all the same
            raise OutcomeUnknownError(str(error)) from error

    async def zones(self) -> dict[str, list[str]]:
        """By region."""
        regions = await self.pages("~/regions", fields="name,zones")
        return {each["name"]: [name_of(url) for url in each.get("zones", ())] for each in regions}

    async def _pass(self) -> AccessToken:
        held = await self._passes.get("pass", self._sign_in, float("inf"), _SIGN_IN_SECONDS)
        if monotonic() < held.renew_at:
            return held
        self.reread_credentials()
        return await self._passes.get("pass", self._sign_in)

    async def _sign_in(self) -> AccessToken:
        import aiohttp

        if not self._session:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # waits must not hold up other calls
                timeout=aiohttp.ClientTimeout(total=_REPLY_SECONDS, sock_connect=10),
                trust_env=True,
            )
        return await sign_in(self._session)

    async def _send(
        self, service: str, method: str, path: str, body: Json | None, query: dict[str, str]
    ) -> Json:
        import aiohttp

        held = await self._pass()
        assert self._session
        url = _address(service) + path.replace("~", f"projects/{held.project}", 1)
        try:
            async with self._session.request(
                method, url, params=query, json=body, headers=held.headers
            ) as reply:
                answer: Json = await asyncio.to_thread(json.loads, await reply.read())
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise OutcomeUnknownError(f"GCP did not answer: {describe(error)}") from error
        if reply.ok:
            return answer
        problem = from_reply(reply.status, answer.get("error", {}), service)
        if isinstance(problem, CredentialsError):
            self.reread_credentials()
        raise problem


def name_of(url: str) -> str:
    return url.rpartition("/")[2]


def path_of(url: str) -> str:
    return url[url.index("projects/") :]


def _address(service: str) -> str:
    """The variable is the one that `gcloud` reads."""
    default = f"https://{service}.googleapis.com/{'compute/v1/' if service == 'compute' else ''}"
    return os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}", default)
