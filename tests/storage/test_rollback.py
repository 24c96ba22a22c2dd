"""Going back to an older checkpoint: by itself after a failure, or when the user names one."""

import json

import pytest

from tests.harness import AWAIT_GO
from tests.storage.helpers import ENTER, SAVE, downloaded, outcome, preempt, stored

pytestmark = pytest.mark.slow


async def saves_three(installation, then, save="", **fields):
    """A job that has stored the states 1, 2 and 3, and is then preempted."""
    script = f"""{ENTER}if [ ! -e state ]; then for n in 1 2 3; do
            [ $SKYPILOT_NODE_RANK = 1 ] || {{ echo $n >state; {save or ":"}; }}
            until [ -e $SCRATCH/go$n ]; do sleep 0.05; done
        done; fi
        date +%N >settings-$JOBSCTL_ATTEMPT.json; echo started >>train.log
        echo from $(cat state); {then}"""
    job = await installation.submit(script, **fields)
    for number in (1, 2):
        await stored(job, number)
        (installation.path / f"go{number}").touch()
    await stored(job, 3)
    await preempt(installation, job)
    return job


async def starts(installation, job):
    status, lines = await outcome(installation, job)
    return status, [line[5:] for line in lines if line.startswith("from") and not line.rank]


@pytest.mark.parametrize("nodes", [1, 2])
async def test_a_run_that_fails_on_its_checkpoint_gets_the_one_before(installation, nodes):
    job = await saves_three(installation, "sleep 1.5; [ $(cat state) = 2 ]", num_nodes=nodes)
    assert await starts(installation, job) == ("SUCCEEDED", ["3", "2"])
    info = await job.info()
    assert info.restarts_on_errors == 0
    assert "rolling back to checkpoint 2" in info.attempts[1].reason
    assert any("rolling back to checkpoint 2" in line for line in await installation.lines(job))
    assert (await downloaded(installation, job) / "state").read_text() == "2\n"


async def test_a_failure_with_every_checkpoint_counts_once_and_keeps_the_newest(installation):
    restarts = {"job_recovery": {"max_restarts_on_errors": 1}}
    job = await saves_three(installation, "[ $JOBSCTL_ATTEMPT = 5 ]", resources=restarts)
    assert await starts(installation, job) == ("SUCCEEDED", ["3", "2", "1", "3"])
    assert (await job.info()).restarts_on_errors == 1


async def test_a_rollback_outlasts_a_preemption(installation):
    job = await saves_three(installation, f"[ $(cat state) = 2 ] && {AWAIT_GO}")
    await installation.until_logged(job, "from 2")
    await preempt(installation, job)
    await installation.until_logged(job, "from 2", times=2)
    (installation.path / "go").touch()
    assert await starts(installation, job) == ("SUCCEEDED", ["3", "2", "2"])


@pytest.mark.parametrize(
    ("then", "save"), [("false", SAVE), ("echo 4 >state; false", "")], ids=["save()", "newer one"]
)
async def test_a_failure_that_is_not_the_checkpoints_is_not_rolled_back(installation, then, save):
    assert await starts(installation, await saves_three(installation, then, save)) == (
        "FAILED",
        ["3"],
    )


@pytest.mark.parametrize(
    ("nodes", "load", "status", "found"),
    [
        (1, "cat moments", "SUCCEEDED", ["", "weights", ""]),
        (2, "cat $PWD/moments || { seq 30; false; }", "SUCCEEDED", ["", "weights", ""]),
        (1, "echo flash_attn not found; cat /no/such/data", "FAILED", ["", "weights"]),
    ],
    ids=["it lacks a file", "two nodes lack a file", "it fails for a reason of its own"],
)
async def test_a_job_starts_over_only_if_its_first_checkpoint_was_half_written(
    installation, nodes, load, status, found
):
    script = f"""{ENTER}echo from $(ls | grep weights); date +%N >args.json
        if [ -e weights ]; then {load}; exit; fi
        [ $JOBSCTL_ATTEMPT = 3 ] || {{ echo 1 >weights; sleep 600; }}"""
    job = await installation.submit(script, num_nodes=nodes)
    await stored(job)
    await preempt(installation, job)
    assert await starts(installation, job) == (status, found)
    assert (await job.info()).restarts_on_errors == 0


async def test_the_first_checkpoint_stays_if_starting_over_fails_too(installation):
    script = f"""{ENTER}date +%N >args.json
        [ $JOBSCTL_ATTEMPT = 1 ] && {{ echo 1 >model.pt; sleep 600; }}
        cat dataset"""
    job = await installation.submit(
        script, resources={"job_recovery": {"max_restarts_on_errors": 2}}
    )
    await stored(job)
    await preempt(installation, job)
    assert (await outcome(installation, job))[0] == "FAILED"
    assert [each.number for each in await job.checkpoints()] == [1]
    assert (await downloaded(installation, job) / "model.pt").read_text() == "1\n"


async def test_checkpoints_are_listed_and_any_can_be_downloaded_or_retried(installation):
    job = await saves_three(installation, "true")
    await installation.finalized(job)
    listed = json.loads(installation.cli("checkpoints", job.id, "-o", "json").stdout)
    assert [(each["number"], each["attempt"]) for each in listed] == [(3, 1), (2, 1), (1, 1)]
    assert (await job.info()).last_checkpoint_at == listed[0]["at"]
    assert "automatically" in installation.cli("checkpoints", job.id).stdout

    installation.cli("download", job.id, "got", "--checkpoint", 1)
    assert (installation.path / "got/checkpoint/state").read_text() == "1\n"
    assert "from 2" in installation.cli("retry", job.id, "--checkpoint", 2).stdout
    for command in ("retry", "download"):
        refused = installation.cli(command, job.id, "--checkpoint", 9, check=2)
        assert "has no checkpoint 9, only 1, 2, 3" in refused.stderr
