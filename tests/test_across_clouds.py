"""One job on four clouds, whose machines really boot and share one bucket."""

import pytest

from jobsctl.status import Status
from tests.harness import open_installation
from tests.providers.aws.fixtures import client, serving_aws
from tests.providers.azure.fixtures import serving_azure
from tests.providers.gcp.fixtures import serving_gcp
from tests.providers.nebius.fixtures import serving_nebius
from tests.providers.vm.hosts import Network

pytestmark = pytest.mark.hosts

ANY_OF = [
    {"infra": "aws/us-east-1", "cpus": 2},
    {"infra": "azure/eastus", "cpus": 2},
    {"infra": "gcp/us-central1", "cpus": 2},
    {"infra": "nebius/eu-north1", "accelerators": "H100"},  # it has no preemptible CPU machines
]
SCRIPT = """
    saved=$JOBSCTL_CHECKPOINT_DIR/attempts
    trap 'printf $JOBSCTL_ATTEMPT >>$saved; exit' TERM
    echo "attempt $JOBSCTL_ATTEMPT has [$(cat $saved 2>/dev/null)]"
    [ $JOBSCTL_ATTEMPT = 4 ] || sleep 600
"""


@pytest.fixture
def clouds():
    with (
        Network() as network,
        serving_aws(network) as aws,
        serving_azure(network) as azure,
        serving_gcp(network) as gcp,
        serving_nebius(network) as nebius,
    ):
        client(aws, "s3").create_bucket(Bucket="files")
        for cloud in (azure, gcp, nebius):
            cloud.components[aws.port] = aws.port
        yield aws, azure, gcp, nebius


@pytest.mark.timeout(300)
async def test_a_job_takes_the_cheapest_cloud_and_carries_its_checkpoint_on(clouds, tmp_path):
    aws, azure, gcp, nebius = clouds
    # An hour of spot then costs 1 cent on GCP, 1.5 on Nebius, 2 on AWS and 2.5 on Azure.
    gcp.catalog.spot["us-central1"] = 0.1
    nebius.prices["gpu-h100-sxm_1gpu-16vcpu-200gb"] = 0.06
    async with open_installation(tmp_path) as installation:
        installation.configure({"jobs": {"bucket": "s3://files"}})
        job = await installation.submit(SCRIPT, resources={"use_spot": True, "any_of": ANY_OF})

        # A cloud that takes its machine back has no other to give.
        await installation.until_logged(job, "attempt 1")
        gcp.capacity |= {"us-central1-a": 0, "us-central1-b": 0}
        gcp.instances[0].give_notice()

        await installation.until_logged(job, "attempt 2")
        nebius.capacity["eu-north1"] = 0
        nebius.instances[0].give_notice()

        await installation.until_logged(job, "attempt 3")
        aws.full_zones |= set(aws.catalog.zones)
        aws.instances[0].preempt()  # with no notice, so this attempt saves nothing

        info = await installation.finalized(job)
        lines = [line for line in await installation.lines(job) if line.startswith("attempt")]
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 3)
    places = [attempt.place.partition("/")[0] for attempt in info.attempts]
    assert places == ["gcp", "nebius", "aws", "azure"]
    assert [line.partition(" has ")[2] for line in lines] == ["[]", "[1]", "[12]", "[12]"]
    assert not (aws.alive or azure.alive or gcp.alive or nebius.alive)
