"""Tiny runs of real frameworks, judged by their own record of what they wrote and read."""

import asyncio
from collections import defaultdict

import pytest

from jobsctl import Status
from tests.trainers.harness import NOTICE_SECONDS, Training

pytestmark = [pytest.mark.trainers, pytest.mark.timeout(240)]


async def preempt_and_finish(training, **how):
    """Return each rank's entry on what the second attempt started from."""
    training.finish_after(1)
    await training.job.preempt(**how)
    info = await training.job.wait()
    log = "\n".join(await training.installation.lines(training.job))
    assert (info.status, len(info.attempts)) == (Status.SUCCEEDED, 2), log
    return training.resumed(2)


def last_complete(training):
    return max(w.step for w in training.writes() if w.attempt == 1 and w.complete)


async def test_trainer_piped_to_tee_resumes_from_its_last_checkpoint(installation):
    training = await Training.submit(installation, "trainer")
    await training.until_stored(30)
    (resumed,) = await preempt_and_finish(training)
    assert 30 <= resumed["step"] <= last_complete(training)
    assert "train.log" in resumed["files"]


async def test_trainer_preempted_between_two_files_resumes_from_the_checkpoint_before(installation):
    training = await Training.submit(installation, "trainer", LONG_PAUSE_AT="20")
    await training.until(lambda: any(write.step == 20 for write in training.writes()))
    await asyncio.sleep(4)  # long enough for the half to be stored, if it were taken for whole
    (resumed,) = await preempt_and_finish(training)
    assert resumed["step"] == 10
    assert not [name for name in resumed["files"] if name.startswith("checkpoint-20")]


async def test_trainer_with_jit_checkpoints_saves_on_a_notice(installation):
    training = await Training.submit(installation, "trainer")
    await training.until_stored(10)
    (resumed,) = await preempt_and_finish(training, notice=NOTICE_SECONDS)
    stops = [
        line for line in await installation.lines(training.job) if "stopped after step" in line
    ]
    assert stops[0].attempt == 1
    # Signalled within a step, it saves the step before and then finishes that one.
    assert int(stops[0].split()[-1]) - resumed["step"] in (0, 1)
    assert resumed["step"] == last_complete(training)


async def test_trainer_on_two_nodes_gets_back_two_folders_with_both_ranks_files(installation):
    training = await Training.submit(installation, "trainer-two-nodes")
    await training.until_stored(40)
    first, second = await preempt_and_finish(training, node=1)
    assert first["step"] == second["step"] >= 40
    for resumed in (first, second):
        folders = defaultdict(set)
        for name in resumed["files"]:
            if name.startswith("checkpoint-"):
                folder, _, file = name.partition("/")
                folders[folder].add(file)
        assert set(folders) == {f"checkpoint-{resumed['step'] - back}" for back in (0, 10)}
        for files in folders.values():
            assert {"rng_state_0.pth", "rng_state_1.pth", "trainer_state.json"} <= files


async def test_lightning_with_tensorboard_resumes_from_its_latest_step(installation):
    training = await Training.submit(installation, "lightning")
    await training.until_stored(30)
    (resumed,) = await preempt_and_finish(training)
    assert 30 <= resumed["step"] <= last_complete(training)
    assert any("tfevents" in name for name in resumed["files"])
