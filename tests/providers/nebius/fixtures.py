"""Fixtures for tests on a fake Nebius."""

from contextlib import contextmanager

import pytest

from tests.providers.nebius.fake import TOKEN, FakeNebius
from tests.providers.vm.fixtures import NO_BUCKET, CloudFixture

SPOT = {"infra": "nebius", "accelerators": "H100", "use_spot": True}
ON_DEMAND = {"infra": "nebius", "cpus": 2}


@contextmanager
def serving_nebius(network=None):
    with FakeNebius(network) as fake, pytest.MonkeyPatch.context() as patch:
        patch.setenv("JOBSCTL_NEBIUS_LOOPBACK_PORT", str(fake.port))
        patch.setenv("NEBIUS_IAM_TOKEN", TOKEN)
        yield fake


NEBIUS = CloudFixture("nebius", serving_nebius, SPOT, NO_BUCKET)
nebius, nebius_api_only = NEBIUS.fixtures()


@pytest.fixture
async def account(nebius_api_only, tmp_path):
    async with NEBIUS.account(tmp_path) as account:
        yield account
