"""A pipeline, a group and a pool on a real cluster, each through an eviction and a restart."""

import pytest

from jobsctl import JobSpec, Status
from tests.controller.pools.pooled import apply, output_of, pooled, submit, until_workers
from tests.harness import until

pytestmark = pytest.mark.cluster

AWAIT_GO = "until [ -e /tmp/go ]; do sleep 0.1; done"


async def evict(cluster, job, task=0):
    await cluster.evict((await job.info()).tasks[task].nodes[0].id.partition("/")[2])


async def test_a_pipeline(cluster_installation, cluster):
    installation = cluster_installation
    scripts = ["echo one", f'echo "two $JOBSCTL_ATTEMPT"; {AWAIT_GO}', "echo three"]
    job = await installation.client.submit(JobSpec(tasks=[{"run": run} for run in scripts]))
    await installation.until_logged(job, "two 1")
    await evict(cluster, job, task=1)
    await installation.until_logged(job, "two 2")
    await installation.kill_controller()
    await job.exec("touch /tmp/go")
    result = await installation.finalized(job)
    assert (result.status, result.recoveries) == (Status.SUCCEEDED, 1)
    lines = [line for line in await installation.lines(job) if line != "Terminated"]
    assert lines == ["one", "two 1", "two 2", "three"]
    assert await cluster.pods() == []


async def test_a_group_finds_a_replaced_task_by_its_name(cluster_installation, cluster):
    installation = cluster_installation
    server = "echo served $JOBSCTL_ATTEMPT > index.html; exec python3 -m http.server 8000"
    fetch = (
        "from urllib.request import *; print(urlopen('http://web-0.pair:8000', timeout=1).read())"
    )
    client = f'until [ -e /tmp/go ]; do python3 -c "{fetch}" 2>/dev/null; sleep 0.2; done'
    tasks = [{"name": "web", "run": server}, {"name": "user", "run": client}]
    spec = JobSpec(name="pair", execution="parallel", primary_tasks=["user"], tasks=tasks)
    job = await installation.client.submit(spec)
    await installation.until_logged(job, "served 1")
    await evict(cluster, job)
    await installation.kill_controller()
    await installation.until_logged(job, "served 2")
    done = await job.exec("grep -c web-0.pair /etc/hosts; touch /tmp/go", task="user")
    assert done.stdout == b"1\n"
    result = await installation.finalized(job)
    assert (result.status, result.recoveries) == (Status.SUCCEEDED, 1)
    assert await cluster.pods() == []


async def test_a_pool(cluster_installation, cluster):
    installation = cluster_installation
    # As on most clusters, its pods cannot make namespaces.
    installation.configure(
        cluster.config({"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}})
    )
    async with pooled(installation):
        pool = await apply(installation, setup="echo model > model")
        await output_of(installation, "echo spoilt > model; touch junk ~/junk; sleep 600 &")
        listing = "cat model; ls; ls ~; grep -lx sleep /proc/*/comm; true"
        assert await output_of(installation, listing) == ["model", "model", "sky_workdir"]
        assert "gets a copy" in installation.cli("pool", "logs", "warm").stdout

        script = f"""
            cd $JOBSCTL_CHECKPOINT_DIR; cat step 2>/dev/null
            trap 'echo resumed > step; exit' TERM; echo up; {AWAIT_GO}
        """
        job, queued = await submit(installation, script), await submit(installation, "cat model")
        await installation.until_logged(job, "up")
        (worker,) = await until_workers(pool, "ready")
        await evict(cluster, installation.client.job(worker.id))
        await installation.until_logged(job, "resumed")
        await installation.kill_controller()
        await job.exec("touch /tmp/go")
        result = await job.wait()
        assert (result.status, result.recoveries) == (Status.SUCCEEDED, 1)
        assert (await queued.wait()).status is Status.SUCCEEDED

    async def no_pods():
        return not await cluster.pods()

    await until(no_pods)
