"""Every call to Nebius: in the JSON form of its protobufs, paced, and with our own errors."""

import asyncio
import importlib
import logging
import os
import re
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import jobsctl
from jobsctl.aio.tasks import monotonic
from jobsctl.providers.errors import (
    CredentialsError,
    OutcomeUnknownError,
    ProviderError,
    RefusedError,
    describe,
)
from jobsctl.providers.nebius.config import NebiusConfig
from jobsctl.providers.nebius.errors import AlreadyExistsError, from_status
from jobsctl.providers.nebius.login import SIGN_IN, Login
from jobsctl.providers.vm.api import Client, Json, import_sdk
from jobsctl.providers.vm.pacing import RateLimit

# Each service that we use, and its package.
SERVICES = {
    **dict.fromkeys(("Instance", "Platform"), "compute.v1"),
    **dict.fromkeys(("Subnet", "SecurityGroup", "SecurityRule"), "vpc.v1"),
    "Profile": "iam.v1",
    "Project": "iam.v2",
    "Calculator": "billing.v1",
}
_LIMITS: Json = {"timeout": 30, "auth_timeout": 40, "retries": 0}
# After this, a creation that is still under way is followed by looking at what it makes.
_OPERATION_SECONDS = 60


class Api(Client):
    """An action is a service and its method, as in "Instance.Get"."""

    def __init__(self, settings: Callable[[], NebiusConfig]) -> None:
        self._settings = settings
        self._sdks: dict[tuple[Login, str | None], Any] = {}
        self._opening = asyncio.Lock()
        self._limits = {service: RateLimit(50, 20) for service in SERVICES}

    async def close(self) -> None:
        while self._sdks:
            await self._sdks.popitem()[1].close()

    async def call(self, action: str, /, **request: Any) -> Json:
        from_sdk = await self._send(action, request)
        from nebius.base.protos.json_format import message_to_dict

        return message_to_dict(from_sdk, preserving_proto_field_name=True)

    async def listed(self, service: str, parent: str) -> list[Json]:
        items: list[Json] = []
        page: Json = {"next_page_token": ""}
        while "next_page_token" in page:
            token = page["next_page_token"]
            page = await self.call(
                f"{service}.List", parent_id=parent, page_size=100, page_token=token
            )
            items += page.get("items", [])
        return items

    async def begin(self, action: str, /, **request: Any) -> None:
        """Start an operation, and do not wait for it."""
        await self._send(action, request)

    async def create(self, service: str, metadata: Json, spec: Json, key: str | None = None) -> str:
        """Return the id of what has that name, made now or before. `key` marks a repeat."""
        action = f"{service}.Create"
        try:
            operation = await self._send(action, {"metadata": metadata, "spec": spec}, key)
        except AlreadyExistsError:
            where = {"parent_id": metadata["parent_id"], "name": metadata["name"]}
            return id_of(await self.call(f"{service}.GetByName", **where))
        deadline, pause = monotonic() + _OPERATION_SECONDS, 0.1
        while not operation.done() and monotonic() < deadline:
            await asyncio.sleep(pause := min(2 * pause, 3))
            with suppress(ProviderError):  # a failed look says nothing of the operation
                await _answer(action, operation.update(**_LIMITS))
        if operation.done() and not operation.successful():
            raise from_status(action, operation.status())
        return str(operation.resource_id)

    async def _send(self, action: str, request: Json, key: str | None = None) -> Any:
        service, _, method = action.partition(".")
        sdk = await self._sdk()
        from nebius.base.protos.json_format import parse_dict

        package = _package(SERVICES[service])
        client = getattr(package, f"{service}ServiceClient")(sdk)
        takes = client.get_descriptor().methods_by_name[method].input_type.full_name
        message = parse_dict(request, package.REGISTRY.message_class(takes)())
        send = getattr(client, re.sub(r"\B(?=[A-Z])", "_", method).lower())
        headers = [("x-idempotency-key", str(uuid.uuid5(uuid.NAMESPACE_OID, key)))] if key else []
        return await self._limits[service].call(
            lambda: _answer(action, send(message, metadata=headers, **_LIMITS))
        )

    async def _sdk(self) -> Any:
        """An earlier login's stays open, as calls may be under way on it."""
        key = Login.find(), self._settings().domain
        async with self._opening:
            if key not in self._sdks:
                await import_sdk("nebius.sdk", extra="nebius")
                self._sdks[key] = await asyncio.to_thread(_open_sdk, *key)
        await _sign_in(self._sdks[key])
        return self._sdks[key]


def id_of(resource: Json) -> str:
    return str(resource["metadata"]["id"])


def _package(name: str) -> Any:
    return importlib.import_module(f"nebius.api.nebius.{name}")


def _open_sdk(login: Login, domain: str | None) -> Any:
    from nebius.base.options import INSECURE
    from nebius.base.resolver import Constant
    from nebius.sdk import SDK

    # It would log a traceback for each try with a key that is refused.
    logging.getLogger("nebius.aio.token.renewable").setLevel(logging.CRITICAL)
    for name in set(SERVICES.values()):
        _package(name)
    options: Json = {"user_agent_prefix": f"jobsctl/{jobsctl.__version__}", "domain": domain}
    if port := os.environ.get("JOBSCTL_NEBIUS_LOOPBACK_PORT"):  # for tests
        options |= {"resolver": Constant(f"127.0.0.1:{port}"), "options": [(INSECURE, True)]}
    if not login.key_file:
        return SDK(credentials=login.secret, **options)
    try:
        return SDK(credentials_file_name=login.key_file, **options)
    except Exception:  # of many kinds, and they may quote the key
        raise CredentialsError(f"{login.key_file} is no service account's key; {SIGN_IN}") from None


async def _sign_in(sdk: Any) -> None:
    """Apart from the call: the NOT_FOUND of a deleted key must not pass for that of a VM."""
    from nebius.aio.token.options import OPTION_REPORT_ERROR

    try:
        await _answer("signing in", sdk.get_token(_LIMITS["timeout"], {OPTION_REPORT_ERROR: "yes"}))
    except RefusedError as error:
        raise CredentialsError(f"{error}; {SIGN_IN}") from None


async def _answer(action: str, call: Awaitable[Any]) -> Any:
    from nebius.aio.service_error import RequestError

    try:
        return await call
    except RequestError as error:
        raise from_status(action, error.status) from None
    except Exception as error:
        raise OutcomeUnknownError(f"{action}: {describe(error)}") from error
