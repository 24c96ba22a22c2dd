"""Fixtures for tests on a fake GCP."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.providers.gcp.fake import PROJECT, REFRESH_TOKEN, FakeGcp
from tests.providers.gcp.instance import METADATA_URL
from tests.providers.vm.fixtures import NO_BUCKET, CloudFixture

SPOT = {"infra": "gcp", "cpus": 2, "use_spot": True}
ON_DEMAND = {"infra": "gcp", "cpus": 2}


@contextmanager
def serving_gcp(network=None):
    """Start the fake, with a user who is logged in."""
    with (
        FakeGcp(network) as fake,
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as folder,
    ):
        fake.login = Path(folder, "application_default_credentials.json")
        log_in(fake)
        patch.setenv("CLOUDSDK_CONFIG", folder)
        patch.setenv("GOOGLE_CLOUD_PROJECT", PROJECT)
        patch.setenv("GCE_METADATA_HOST", "127.0.0.1:9")
        patch.setenv("JOBSCTL_GCP_METADATA_URL", METADATA_URL)
        for service in ("compute", "cloudbilling", "cloudresourcemanager"):
            url = f"{fake.url}/{service}/{'compute/v1/' if service == 'compute' else ''}"
            patch.setenv(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}", url)
        yield fake


def log_in(fake, refresh_token=REFRESH_TOKEN):
    user = {"type": "authorized_user", "client_id": "id", "client_secret": "secret"}
    user |= {"refresh_token": refresh_token, "token_uri": f"{fake.url}/token"}
    fake.login.write_text(json.dumps(user))


GCP = CloudFixture("gcp", serving_gcp, SPOT, NO_BUCKET)
gcp, gcp_api_only = GCP.fixtures()


@pytest.fixture
async def account(gcp_api_only, tmp_path):
    async with GCP.account(tmp_path) as account:
        yield account
