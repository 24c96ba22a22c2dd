"""Explicit checkpoints: `save()` returns once the checkpoint is stored, or raises."""

import asyncio

import pytest

from jobsctl.providers.local.provider import LocalNode
from tests.harness import AWAIT_GO, is_alive, until
from tests.storage.helpers import (
    ENTER,
    SAVE,
    THROUGH_CONTROLLER,
    both_ways,
    downloaded,
    outcome,
    own_lines,
    resumed,
    stored,
)

pytestmark = pytest.mark.slow

IDLE_AT_ONCE = {"autostop": {"idle_minutes": 0}}


async def test_a_checkpoint_is_saved_with_the_controller_away(installation):
    script = f"""echo up; until [ -e $SCRATCH/go ]; do sleep 0.05; done
for n in 1 2 3 4 5 6; do echo $n >state; {SAVE}; done; touch $SCRATCH/done; sleep 600"""
    job = await installation.submit(resumed(script))
    await installation.until_logged(job, "up")
    installation.stop_controller()
    (installation.path / "go").touch()
    await until((installation.path / "done").exists)
    (node,) = installation.home.path.glob("nodes/*")
    await LocalNode(node).kill()
    assert await outcome(installation, job) == ("SUCCEEDED", ["up", "6"])


@pytest.mark.servers
@pytest.mark.timeout(300)
async def test_save_stores_each_time_while_a_monitor_appends(installation, own_minio, name):
    script = f"""{ENTER}while sleep 0.01; do echo line; done >>monitor.log &
        for n in 1 2 3 4; do head -c 1G /dev/urandom >model; {SAVE}; echo saved; done; sleep 600"""
    config = {"jobs": {"bucket": own_minio.create(name)}}
    job = installation.cli_submit(installation.write("job.yaml", {"run": script, "config": config}))
    await installation.until_logged(job, "saved", times=4, seconds=240)
    await stored(job, 4)
    assert [(each.number, each.explicit, each.size >> 30) for each in await job.checkpoints()] == [
        (number, True, 1) for number in (4, 3, 2)
    ]


@both_ways
async def test_save_raises_when_the_store_cannot_take_it(installation, config):
    job = await installation.submit(
        f"{ENTER}echo up; {AWAIT_GO}; echo 1 >state; {SAVE}", config=config
    )
    await installation.until_logged(job, "up")
    installation.home.bucket.mkdir(exist_ok=True)
    folder = installation.home.bucket
    folder.rename(installation.path / "moved")
    folder.write_text("not a directory")
    (installation.path / "go").touch()
    await installation.until_logged(job, "SaveError: The checkpoint was not stored")
    folder.unlink()
    (installation.path / "moved").rename(folder)


async def test_save_waits_for_a_controller_that_is_away(installation):
    script = f"{ENTER}echo up; {AWAIT_GO}; echo 1 >state; {SAVE}; touch $SCRATCH/saved; sleep 600"
    job = await installation.submit(script, config=THROUGH_CONTROLLER)
    await installation.until_logged(job, "up")
    installation.stop_controller()
    (installation.path / "go").touch()
    (spool,) = installation.home.path.glob("nodes/*/output-1.log")
    await until(lambda: "save() is waiting" in spool.read_text())
    assert not (installation.path / "saved").exists()
    await job.info()
    await until((installation.path / "saved").exists)
    assert len(await job.checkpoints()) == 1


async def test_save_in_setup_raises_instead_of_waiting(installation):
    info, lines = await installation.run("true", setup=SAVE)
    assert info.status == "FAILED_SETUP"
    assert lines[-1].endswith("save() works in `run`, not in `setup`")


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("then", ["true", SAVE], ids=["exit", "save()"])
async def test_autostop_spares_a_node_that_has_the_only_copy_of_a_checkpoint(
    installation, nodes, then
):
    script = f"{ENTER}echo up; {AWAIT_GO}; echo $JOBSCTL_ATTEMPT >model; {then}"
    job = await installation.submit(
        script, config=THROUGH_CONTROLLER, num_nodes=nodes, resources=IDLE_AT_ONCE
    )
    await installation.until_logged(job, "up", times=nodes)
    installation.stop_controller()
    (installation.path / "go").touch()
    await asyncio.sleep(8)
    assert (await outcome(installation, job))[0] == "SUCCEEDED"
    assert (await downloaded(installation, job) / "model").read_text() == "1\n"


async def test_nodes_that_autostop_ends_during_save_have_left_their_checkpoint(installation):
    script = f"echo up; {AWAIT_GO}; echo 1 >rank$SKYPILOT_NODE_RANK; {SAVE}; sleep 600"
    job = await installation.submit(
        resumed(script, "echo $(ls)"), num_nodes=2, resources=IDLE_AT_ONCE
    )
    await installation.until_logged(job, "up", times=2)
    agents = [await installation.agent(job, rank) for rank in (0, 1)]
    installation.stop_controller()
    (installation.path / "go").touch()
    await until(lambda: not any(is_alive(agent.pid) for agent in agents))
    assert await own_lines(installation, job) == ["rank0 rank1"] * 2
