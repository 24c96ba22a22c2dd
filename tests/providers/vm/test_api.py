"""How `CloudApi` replaces its SDK client when the credentials change."""

import asyncio
from dataclasses import dataclass

import pytest

from jobsctl.aio.tasks import Supervisor
from jobsctl.providers.errors import CredentialsError
from jobsctl.providers.vm.api import CloudApi


@dataclass
class FakeClient:
    token: str
    is_closed: bool = False


class FakeApi(CloudApi[FakeClient]):
    """An API whose credentials are the attribute `token`."""

    def __init__(self):
        super().__init__(Supervisor())
        self.token = "first"
        self.opened = []

    async def open_client(self, resources):
        self.resources = resources
        self.opened.append(client := FakeClient(self.token))
        resources.callback(setattr, client, "is_closed", True)
        await asyncio.sleep(0)
        if not client.token:
            raise CredentialsError("not signed in")
        return client

    def is_stale(self, client):
        return client.token != self.token

    async def call(self):
        async with self.client() as client:
            return client

    async def rejected_call(self):
        with pytest.raises(CredentialsError):
            async with self.client():
                raise CredentialsError("expired")


async def test_concurrent_calls_share_one_client():
    api = FakeApi()
    await asyncio.gather(api.call(), api.call())
    await api.close()
    assert api.opened == [FakeClient("first", is_closed=True)]


async def test_what_a_client_opens_later_is_closed_with_it():
    api, closed = FakeApi(), []
    await api.call()
    api.resources.callback(closed.append, "regional client")
    await api.close()
    assert closed == ["regional client"]


@pytest.mark.parametrize("cause", ["reloaded", "rejected", "stale"])
async def test_a_replaced_client_stays_open_for_the_calls_in_flight(cause):
    api = FakeApi()
    api.min_client_seconds = 0
    async with api.client() as old:
        if cause == "reloaded":
            api.reload_credentials()
        elif cause == "rejected":
            await api.rejected_call()
        else:
            api.token = "second"
        new = await api.call()
        assert new is not old and not old.is_closed
    assert await api.call() is new
    assert (old.is_closed, new.is_closed) == (True, False)


async def test_rejected_credentials_are_not_reloaded_for_every_call():
    api = FakeApi()
    await api.rejected_call()
    await api.rejected_call()
    assert len(api.opened) == 1


async def test_a_failed_sign_in_is_cached_until_the_credentials_are_reloaded():
    api = FakeApi()
    api.token = ""
    for _ in range(2):
        with pytest.raises(CredentialsError, match="not signed in"):
            await api.call()
    assert api.opened == [FakeClient("", is_closed=True)]
    api.token = "second"
    api.reload_credentials()
    assert (await api.call()).token == "second"
