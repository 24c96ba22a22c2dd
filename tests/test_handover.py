"""A job that saves on SIGTERM and exits 0 loses no step and repeats none, on every platform."""

import pytest

from jobsctl import Status
from tests.providers.aws.fixtures import SPOT, aws, aws_api_only, ec2_installation  # noqa: F401
from tests.providers.kubernetes.fixtures import cluster, cluster_installation  # noqa: F401

# It never calls save(), and writes a checkpoint only when it is signalled.
TRAIN = """
import os, pathlib, signal, time
file = pathlib.Path(os.environ["JOBSCTL_CHECKPOINT_DIR"], "step")
step = first = int(file.read_text()) if file.exists() else 0
notices = []
signal.signal(signal.SIGTERM, lambda *_: notices.append(True))
while not notices and (not first or step < first + 5):
    step += 1
    print("step", step)
    time.sleep(0.02)
file.write_text(str(step))
"""


async def check_handover(installation, give_notice, **fields):
    script = 'python3 -c "$TRAIN" && echo published $JOBSCTL_ATTEMPT'
    job = await installation.submit(script, envs={"TRAIN": TRAIN}, **fields)
    await installation.until_logged(job, "step 3")
    await give_notice(job)
    result = await installation.finalized(job)
    assert (result.status, result.recoveries) == (Status.SUCCEEDED, 1)
    lines = await installation.lines(job)
    steps = [int(line.split()[1]) for line in lines if line.startswith("step")]
    assert steps == list(range(1, len(steps) + 1))
    assert [line for line in lines if "published" in line] == ["published 2"]


async def test_on_this_machine(shared):
    await check_handover(shared, lambda job: job.preempt(notice=60))


@pytest.mark.cluster
async def test_on_kubernetes(cluster_installation, cluster):  # noqa: F811
    async def evict(job):
        await cluster.evict(await cluster.pod_of(job))

    await check_handover(cluster_installation, evict)


@pytest.mark.hosts
async def test_on_ec2(aws, ec2_installation):  # noqa: F811
    async def give_notice(job):
        aws.instances[0].give_notice()

    await check_handover(ec2_installation, give_notice, resources=SPOT)
