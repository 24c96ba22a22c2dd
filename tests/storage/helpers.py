"""Scripts and waits that the tests of whole jobs' checkpoints and buckets share."""

import asyncio
import sys

import pytest

from jobsctl.controller.app import open_controller
from tests.harness import AWAIT_GO, until

THROUGH_CONTROLLER = {"jobs": {"force_disable_cloud_bucket": True}}
both_ways = pytest.mark.parametrize(
    "config", [{}, THROUGH_CONTROLLER], ids=["directory", "controller"]
)
# The node's own Python has no jobsctl.
PYTHON = f"{sys.executable} -S"
SAVE = f"{PYTHON} -c 'from jobsctl.checkpoint import save; save()'"
ENTER = "cd $JOBSCTL_CHECKPOINT_DIR\n"
UP_AND_WAIT = f"echo up; {AWAIT_GO}"


def resumed(first, then="cat *"):
    """A script that runs `first` in the first attempt, and `then` in later ones."""
    return f"{ENTER}if [ $JOBSCTL_ATTEMPT = 1 ]; then\n{first}\nelse\n{then}\nfi"


async def preempt(installation, job, *flags):
    await asyncio.to_thread(installation.cli, "preempt", job.id, *flags)


async def outcome(installation, job):
    """Wait for the job's end, and return its status and output."""
    info = await installation.finalized(job)
    return info.status, await installation.lines(job)


async def forget(installation, job):
    """Delete the job's files, with the controller stopped."""
    installation.stop_controller()
    async with open_controller(installation.home) as controller:
        await controller.components.files.forget(await controller.components.registry.get(job.id))


def objects(installation):
    """The files in the home's own store."""
    return [path for path in installation.home.bucket.rglob("*") if path.is_file()]


def python(installation, code):
    """A command that runs the code."""
    path = installation.path / f"script{len(list(installation.path.glob('script*')))}.py"
    path.write_text(f"import os, signal, sys, time\n{code}")
    return f"{PYTHON} {path}"


async def stored(job, number=1):
    """Wait until the job has that checkpoint, or a later one."""

    async def has_it():
        return (listed := await job.checkpoints()) and listed[0].number >= number

    await until(has_it)


async def downloaded(installation, job, **options):
    """Download the job's checkpoint to a new directory, and return that."""
    directory = installation.path / f"download{len(list(installation.path.glob('download*')))}"
    await job.download(directory, **options)
    return directory / "checkpoint"


async def until_holds(installation, job, name, text=None):
    """Wait until the latest checkpoint has that file, with that text if any is given."""

    async def holds():
        path = await downloaded(installation, job) / name
        return path.exists() and text in (None, path.read_bytes().decode(errors="replace"))

    await until(holds)


async def own_lines(installation, job, attempt=2):
    """Wait for the job to succeed, and return one attempt's output without jobsctl's own lines."""
    status, lines = await outcome(installation, job)
    assert status == "SUCCEEDED", lines
    return [line for line in lines if line.attempt == attempt and not line.startswith("jobsctl:")]
