"""Checkpoints are saved and restored, through a whole installation on this machine."""

import asyncio
import json
import time

import pytest

from tests.harness import until
from tests.storage.helpers import (
    ENTER,
    PYTHON,
    SAVE,
    THROUGH_CONTROLLER,
    both_ways,
    downloaded,
    forget,
    objects,
    outcome,
    preempt,
    resumed,
)

slow = pytest.mark.slow


@both_ways
async def test_an_explicit_checkpoint_is_restored_and_nothing_later(installation, config):
    script = f"echo one >state; {SAVE}; echo two >state; echo saved; sleep 600"
    job = await installation.submit(resumed(script), config=config)
    await installation.until_logged(job, "saved")
    await preempt(installation, job)
    assert await outcome(installation, job) == ("SUCCEEDED", ["saved", "one"])


@slow
@both_ways
async def test_a_job_that_saves_on_sigterm_loses_and_repeats_no_step(installation, config):
    (installation.path / "train.py").write_text(
        """
import os, signal, time
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
step = int(open("step").read()) if os.path.exists("step") else 0
last = step + 5 if step else 10**6
while step < last and not stop:
    step += 1
    print(step)
    time.sleep(0.02)
open("step", "w").write(str(step))
"""
    )
    job = await installation.submit(
        f"{ENTER}{PYTHON} $SCRATCH/train.py && echo published", config=config
    )
    await installation.until_logged(job, "3")
    await preempt(installation, job, "--notice", 60)
    status, lines = await outcome(installation, job)
    assert status == "SUCCEEDED"
    assert lines == [*map(str, range(1, len(lines))), "published"]


@slow
async def test_a_crash_by_signal_takes_no_generation_but_an_error_does(installation):
    script = f"""{ENTER}cat state 2>/dev/null; case $JOBSCTL_ATTEMPT in
1) echo failed >state; exit 1 ;;
2) exec 3>state; echo torn >&3; kill -9 $$ ;;
esac"""
    job = await installation.submit(
        script, resources={"job_recovery": {"max_restarts_on_errors": 2}}
    )
    _, lines = await outcome(installation, job)
    assert [line for line in lines if not line.startswith("jobsctl:")] == ["failed", "failed"]


@slow
async def test_a_damaged_generation_falls_back_to_the_one_before(installation):
    script = f"echo one >state; {SAVE}; echo two >state; {SAVE}; echo saved; sleep 600"
    job = await installation.submit(resumed(script), config=THROUGH_CONTROLLER)
    await installation.until_logged(job, "saved")
    next(path for path in objects(installation) if path.read_bytes() == b"two\n").write_text(
        "owt\n"
    )
    await preempt(installation, job)
    _, lines = await outcome(installation, job)
    assert "fails its checksum" in lines[1]
    assert lines[2] == "one"


@slow
async def test_a_retry_starts_from_the_checkpoint_even_once_its_job_is_deleted(installation):
    script = f"""{ENTER}[ -e state ] || {{ echo first >state; exit 1; }}
until [ -e $SCRATCH/go ]; do sleep 0.05; done; cat state"""
    first = await installation.submit(script)
    await installation.finalized(first)
    await asyncio.to_thread(installation.cli, "retry", first.id, "-d")
    retry = installation.client.job(first.id + 1)
    await installation.until_job(retry, lambda info: info.status == "RUNNING")
    await forget(installation, first)
    await preempt(installation, retry)
    (installation.path / "go").touch()
    assert await outcome(installation, retry) == ("SUCCEEDED", ["first"])

    await forget(installation, retry)
    await installation.client.jobs()
    await until(lambda: not objects(installation))


@slow
async def test_a_file_from_the_far_future_is_stored(installation):
    job = await installation.submit(f"{ENTER}echo late >state; touch -d 2300-01-01 state")
    await job.wait()
    path = await downloaded(installation, job) / "state"
    assert (path.read_text(), time.gmtime(path.stat().st_mtime).tm_year >= 2299) == ("late\n", True)


@slow
async def test_all_the_running_time_of_a_job_with_no_checkpoint_is_lost(installation):
    job = await installation.submit(
        resumed("echo hello >train.log; sleep 3; echo up; sleep 600", "true")
    )
    await installation.until_logged(job, "up")
    await preempt(installation, job)
    info = await installation.finalized(job)
    assert info.attempts[0].seconds_lost >= 2.9
    shown = await asyncio.to_thread(installation.cli, "show", job.id)
    assert "Checkpoint: none" in shown.stdout
    assert (
        json.loads(installation.cli("show", job.id, "-o", "json").stdout)["last_checkpoint_at"]
        is None
    )
