"""Every call to AWS: within its rate limits, and with our own errors."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import Any

from jobsctl.aio.tasks import monotonic
from jobsctl.providers.aws.errors import SIGN_IN, code_of, from_reply
from jobsctl.providers.errors import (
    CredentialsError,
    OutcomeUnknownError,
    PermanentError,
    ProviderError,
)
from jobsctl.providers.vm.api import Client, Json, import_sdk
from jobsctl.providers.vm.pacing import RateLimit

# Burst and refill per second. AWS keeps a bucket for each region and action.
_RATES = {"RunInstances": (5, 2), "StartInstances": (5, 2), "TerminateInstances": (100, 5)}
_READ_RATE, _WRITE_RATE = (50, 10), (20, 5)
_REREAD_PAUSE = 0.5
# Credentials that were refused are read anew, as the user may have signed in, but not too often.
_SIGN_IN_SECONDS = 5


class Api(Client):
    def __init__(self) -> None:
        self._session: Any = None
        self._began = 0.0
        self._refused = False
        self._clients: dict[tuple[str, str], Any] = {}
        self._open = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._limits: dict[tuple[str, str], RateLimit] = {}
        self._identity: Json | None = None

    async def close(self) -> None:
        self._session, self._identity, self._clients = None, None, {}
        await self._open.aclose()

    def reread_credentials(self) -> None:
        self._refused, self._began, self._identity = True, -_SIGN_IN_SECONDS, None

    async def identity(self) -> Json:
        """The `Account` and `Arn` of the credentials."""
        if not (identity := self._identity) or self._refused:
            identity = self._identity = await self.call("sts", None, "GetCallerIdentity")
        return identity

    async def call(self, service: str, region: str | None, action: str, /, **request: Any) -> Json:
        """With no region, in the user's default one. Only reads are repeated after a fault."""
        is_read = action.startswith(("Describe", "Get"))
        rate = _RATES.get(action, _READ_RATE if is_read else _WRITE_RATE)
        limit = self._limits.setdefault((region or "", action), RateLimit(*rate))
        send = partial(self._send, service, region, action, request)
        try:
            return await limit.call(send)
        except OutcomeUnknownError:
            if not is_read:
                raise
        await asyncio.sleep(_REREAD_PAUSE)
        return await limit.call(send)

    async def call_unless(
        self, code: str, service: str, region: str | None, action: str, /, **request: Any
    ) -> Json | None:
        """None if AWS answers with that error code."""
        try:
            return await self.call(service, region, action, **request)
        except ProviderError as error:
            if code_of(error) != code:
                raise
        return None

    async def pages(
        self, service: str, region: str | None, action: str, key: str, /, **request: Any
    ) -> list[Any]:
        items = []
        while True:
            page = await self.call(service, region, action, **request)
            items += page.get(key, [])
            if not page.get("NextToken"):
                return items
            request["NextToken"] = page["NextToken"]

    async def _send(self, service: str, region: str | None, action: str, request: Json) -> Json:
        if not self._session:
            await import_sdk("aiobotocore.session")
        from botocore import xform_name

        try:
            with _our_errors(f"{service}:{action}"):
                async with self._opening:
                    client = await self._client(service, region)
                reply: Json = await getattr(client, xform_name(action))(**request)
        except CredentialsError:
            self._refused = True
            raise
        return reply

    async def _client(self, service: str, region: str | None) -> Any:
        from aiobotocore.config import AioConfig
        from aiobotocore.session import get_session
        from botocore.exceptions import NoCredentialsError

        if self._session and self._refused and monotonic() - self._began > _SIGN_IN_SECONDS:
            await self.close()
        if not self._session:
            self._session, self._began, self._refused = get_session(), monotonic(), False
        region = region or self._session.get_config_variable("region") or "us-east-1"
        if (service, region) not in self._clients:
            if not await self._session.get_credentials():
                raise NoCredentialsError()
            # The SDK would repeat a launch that found no capacity, as that is an HTTP 500.
            config = AioConfig(
                retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=20
            )
            client = self._session.create_client(service, region_name=region, config=config)
            self._clients[service, region] = await self._open.enter_async_context(client)
        return self._clients[service, region]


def filters(values: dict[str, str | Sequence[str]]) -> list[Json]:
    return [
        {"Name": name, "Values": [value] if isinstance(value, str) else list(value)}
        for name, value in values.items()
    ]


def tags(values: dict[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in values.items()]


def chunks(items: Sequence[str], size: int) -> Iterator[list[str]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


@contextmanager
def _our_errors(permission: str) -> Iterator[None]:
    from botocore import exceptions as sdk
    from botocore.parsers import ResponseParserError

    try:
        yield
    except sdk.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        detail = error.response.get("Error", {})
        code, message = detail.get("Code", ""), detail.get("Message", "")
        if error.operation_name != permission.partition(":")[2]:  # the SDK was fetching a role
            raise CredentialsError(f"{error}; {SIGN_IN}") from error
        raise from_reply(permission, status, code, message) from error
    except (sdk.ParamValidationError, sdk.InvalidRegionError) as error:
        raise PermanentError(str(error)) from error
    except (sdk.ConnectionError, sdk.HTTPClientError, ResponseParserError) as error:
        raise OutcomeUnknownError(f"AWS did not answer: {error}") from error
    except sdk.NoCredentialsError as error:
        raise CredentialsError(f"there are no AWS credentials; {SIGN_IN}") from error
    except sdk.BotoCoreError as error:  # the rest are about profiles, tokens and their sources
        raise CredentialsError(f"{error}; {SIGN_IN}") from error
