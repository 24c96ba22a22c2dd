"""Fixtures for tests on a fake AWS."""

from contextlib import contextmanager

import boto3
import pytest

from tests.providers.aws.fake import FakeAws
from tests.providers.aws.instance import METADATA_URL
from tests.providers.vm.fixtures import CloudFixture

SPOT = {"infra": "aws", "cpus": 2, "use_spot": True}
ON_DEMAND = {"infra": "aws", "cpus": 2}


@contextmanager
def serving_aws(network=None):
    with FakeAws(network) as fake, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", fake.url)
        patch.setenv("JOBSCTL_EC2_METADATA_URL", METADATA_URL)
        yield fake


AWS = CloudFixture("aws", serving_aws, SPOT, config={})
aws, aws_api_only = AWS.fixtures()


@pytest.fixture
async def ec2_installation(aws, tmp_path):
    async with AWS.installation(tmp_path) as installation:
        yield installation


@pytest.fixture
async def account(aws_api_only, tmp_path):
    async with AWS.account(tmp_path) as account:
        yield account


def client(fake, service, region="us-east-1"):
    """A boto3 client, to set up and inspect the account as its owner would."""
    return boto3.client(service, region, endpoint_url=fake.url)
