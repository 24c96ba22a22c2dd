"""The examples, submitted as their first lines say."""

import asyncio
import filecmp
import os
import re
import shutil
import subprocess

import pytest
import yaml

from jobsctl import Status
from tests.harness import REPOSITORY
from tests.trainers import harness
from tests.trainers.harness import NOTICE_SECONDS, while_running

pytestmark = [pytest.mark.trainers, pytest.mark.timeout(300)]
ENDLESS = 1_000_000


def submit(installation, example, *flags, job=(), **envs):
    """`job` holds keys to add to the file's own."""
    document = yaml.safe_load((REPOSITORY / "examples" / example / "job.yaml").read_text())
    document["job"].update(job)
    file = installation.path / installation.write("job.yaml", document)
    for name, value in (harness.variables() | envs).items():
        flags += ("--env", f"{name}={value}")
    return installation.cli_submit("--infra", "local", *flags, file, cwd=REPOSITORY)


async def steps(installation, job, words, attempt, times=1):
    """The number after `words` in an attempt's lines, once they have been printed `times` times."""

    async def printed():
        lines = [line for line in await installation.lines(job) if line.attempt == attempt]
        found = re.findall(rf"{words} (\d+)", "\n".join(lines))
        return list(map(int, found)) if len(found) >= times else None

    return await while_running(job, printed)


async def assert_a_notice_loses_no_step(installation, job, attempt, ranks=1, node=0):
    started = await steps(installation, job, "starting after step", attempt, ranks)
    await asyncio.sleep(1)
    await job.preempt(notice=NOTICE_SECONDS, node=node)
    resumed = await steps(installation, job, "starting after step", attempt + 1, ranks)
    log = await installation.lines(job)
    stops = [line for line in log if line.attempt == attempt and "stopped after step" in line]
    assert [int(line.split()[-1]) for line in stops] == resumed, "\n".join(log)
    assert resumed > started


async def test_lightning_loses_no_step_to_two_notices_in_a_row(installation):
    job = submit(installation, "lightning", STEPS=ENDLESS)
    for attempt in (1, 2):
        await assert_a_notice_loses_no_step(installation, job, attempt)


@pytest.mark.parametrize("keys", [{}, {"preemption_signal": "SIGUSR1"}], ids=["SIGTERM", "SIGUSR1"])
async def test_dcp_under_torchrun_with_data_loader_workers_saves_on_a_notice(installation, keys):
    job = submit(installation, "torchrun", job=keys, STEPS=ENDLESS)
    await assert_a_notice_loses_no_step(installation, job, 1, ranks=2, node=1)


async def test_ray_runs_tasks_on_a_rank_whose_script_has_ended_and_saves_on_a_notice(installation):
    job = submit(
        installation, "ray", "--secret", f"RAY_AUTH_TOKEN={os.urandom(32).hex()}", STEPS=ENDLESS
    )
    await steps(installation, job, "saved step", 1)
    assert any("computed on ranks (0, 1)" in line for line in await installation.lines(job))
    await assert_a_notice_loses_no_step(installation, job, 1)
    await steps(installation, job, "saved step", 2)


@pytest.fixture
def emptied(tmp_path):
    """Pytest keeps a test's directory, and this one holds gigabytes."""
    yield
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def undisturbed(tmp_path):
    """Starts the Trainer example without jobsctl."""
    processes = []

    def start(*arguments):
        (directory := tmp_path / "undisturbed").mkdir()
        script = REPOSITORY / "examples" / "trainer" / "train.py"
        command = ["python", script, REPOSITORY / "LICENSE", *arguments]
        environment = harness.variables() | {"HOME": str(directory)}
        processes.append(subprocess.Popen(command, cwd=directory, env=environment))
        return processes[-1], directory

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.timeout(600)
async def test_distilgpt2_ends_with_the_weights_of_an_undisturbed_run(
    emptied, installation, undisturbed
):
    # Checkpoints take 1 GB each, so the reference run makes only the last.
    reference, directory = undisturbed("--steps=36", "--save-steps=36", "--length=16")
    job = submit(installation, "trainer", STEPS=36, SAVE_STEPS=6, LENGTH=16)

    async def until_the_weights_are_stored(attempt):
        async def are_stored():
            stored = await job.checkpoints()
            logged = [line for line in await installation.lines(job) if line.attempt == attempt]
            written = any("Writing model shards" in line for line in logged)
            return written and any(c.attempt == attempt and c.size > 5e8 for c in stored)

        await while_running(job, are_stored, seconds=180)

    await until_the_weights_are_stored(1)
    await job.preempt()
    await until_the_weights_are_stored(2)
    await job.preempt(notice=NOTICE_SECONDS)
    await installation.until_logged(job, "starting from", times=3, seconds=120)
    await installation.kill_controller()
    await until_the_weights_are_stored(3)
    await job.preempt()

    info = await job.wait()
    log = "\n".join(await installation.lines(job))
    assert (info.status, info.recoveries, len(info.attempts)) == (Status.SUCCEEDED, 3, 4), log
    resumed = list(map(int, re.findall(r"starting from outputs/checkpoint-(\d+)", log)))
    assert len(resumed) == 3 and resumed == sorted(resumed) and resumed[0] < resumed[-1], log

    installation.cli("download", job.id, "result")
    (weights,) = (installation.path / "result").rglob("final/model.safetensors")
    assert await asyncio.to_thread(reference.wait) == 0
    assert filecmp.cmp(weights, directory / "outputs/final/model.safetensors", shallow=False)
    assert "finished at step 36" in (weights.parent.parent / "train.log").read_text()
