"""Jobs that the first release started go on under this controller, with that release's agents."""

import time

import pytest

from jobsctl import Status
from tests.controller.pools.pooled import pooled, submit
from tests.harness import AWAIT_GO, until
from tests.storage.test_checkpoints import ENTER, SAVE, preempt
from tests.storage.test_training_directories import stored

pytestmark = pytest.mark.slow


async def upgrade(installation, released, nodes):
    """Once the jobs have written their pids, stop the released controller."""
    await until(lambda: len(installation.pids()) == nodes)
    released("controller", "stop")
    agents = [path.read_bytes() for path in installation.home.path.glob("nodes/*/agent.zip")]
    assert [b"jobsctl_agent/listing.py" in agent for agent in agents] == [True] * nodes


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("save", [SAVE, ":"], ids=["save()", "automatic"])
async def test_a_running_job_saves_and_recovers(installation, released, nodes, save):
    script = f"""{ENTER}[ $JOBSCTL_ATTEMPT = 1 ] || exec echo found $(cat *)
        write() {{ [ $SKYPILOT_NODE_RANK = 1 ] || {{ echo $1 >$1; {save}; }}; }}
        write before; sleep 2; echo $$ >>$SCRATCH/pids; {AWAIT_GO}; write later; sleep 600"""
    fields = {"run": script, "setup": "mkdir ~/repo", "num_nodes": nodes}
    installation.write("job.yaml", {"envs": {"SCRATCH": str(installation.path)}, **fields})
    job = installation.client.job(int(released("submit", "-yo", "id", "job.yaml")))
    await upgrade(installation, released, nodes)

    (first,) = await job.checkpoints()
    assert 1 < time.time() - first.at < 60
    (installation.path / "go").touch()
    await stored(job, 2)
    await preempt(installation, job, "--notice", 60)
    info = await installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 1)
    assert await installation.lines(job) == ["found before later"] * nodes


async def test_a_released_worker_runs_jobs_and_refuses_what_it_cannot_do(installation, released):
    setup = f"echo $$ >>{installation.path}/pids"
    installation.write("pool.yaml", {"pool": {"workers": 1}, "setup": setup})
    released("pool", "apply", "-y", "-p", "warm", "pool.yaml")
    await upgrade(installation, released, 1)
    async with pooled(installation):
        job = await submit(installation, "echo 1 >$JOBSCTL_CHECKPOINT_DIR/state")
        assert (await job.wait()).last_checkpoint_at
        refused = await (
            await submit(installation, "true", job={"checkpoint_dir": "outputs"})
        ).wait()
    assert refused.status is Status.FAILED_SETUP
    assert "needs a newer agent" in refused.reason
