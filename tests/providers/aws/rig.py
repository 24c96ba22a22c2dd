"""Fixtures for tests on a fake AWS."""

from contextlib import contextmanager

import boto3
import pytest

from tests.providers.aws.fake import FakeAws
from tests.providers.aws.instance import METADATA_URL
from tests.providers.vm.rig import Rig

SPOT = {"infra": "aws", "cpus": 2, "use_spot": True}
ON_DEMAND = {"infra": "aws", "cpus": 2}


@contextmanager
def serving_aws(network=None):
    with FakeAws(network) as fake, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", fake.url)
        patch.setenv("JOBSCTL_EC2_METADATA_URL", METADATA_URL)
        yield fake


AWS = Rig("aws", serving_aws, SPOT, config={})
aws, paper_aws, ec2_site, account = AWS.fixtures()


def client(fake, service, region="us-east-1"):
    """For setting the account up, and looking at it, as its owner would."""
    return boto3.client(service, region, endpoint_url=fake.url)
