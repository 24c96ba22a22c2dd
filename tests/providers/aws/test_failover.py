"""One job on two providers."""

import pytest

from jobsctl.status import Status
from tests.providers.aws.fixtures import SPOT
from tests.providers.kubernetes.fixtures import cluster  # noqa: F401

pytestmark = [pytest.mark.cluster, pytest.mark.hosts]


async def test_a_job_fails_over_from_kubernetes_to_ec2(cluster, aws, ec2_installation):  # noqa: F811
    # The fake's S3 is on loopback, where no pod reaches it.
    ec2_installation.configure(cluster.config() | {"jobs": {"force_disable_cloud_bucket": True}})
    script = 'echo "$SKYPILOT_CLUSTER_INFO"; [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600'
    job = await ec2_installation.submit(
        script, resources={"any_of": [{"infra": "kubernetes"}, SPOT]}
    )
    await ec2_installation.until_logged(job, '"cloud": "Kubernetes"')
    assert not aws.instances
    await cluster.kubectl("delete", "pods", "--all", "--wait=false")
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 1)
    assert '"cloud": "AWS"' in (await ec2_installation.lines(job))[-1]
    assert (await cluster.pods(), len(aws.instances), aws.alive) == ([], 1, [])
