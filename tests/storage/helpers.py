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


async def preempt(site, job, *flags):
    await asyncio.to_thread(site.cli, "preempt", job.id, *flags)


async def outcome(site, job):
    """Wait for the job's end, and return its status and output."""
    info = await site.settled(job)
    return info.status, await site.lines(job)


async def forget(site, job):
    """Delete the job's files, with the controller stopped."""
    site.stop_controller()
    async with open_controller(site.home) as controller:
        await controller.components.files.forget(await controller.components.registry.get(job.id))


def objects(site):
    """The files in the home's own store."""
    return [path for path in site.home.bucket.rglob("*") if path.is_file()]


def python(site, code):
    """A command that runs the code."""
    path = site.path / f"script{len(list(site.path.glob('script*')))}.py"
    path.write_text(f"import os, signal, sys, time\n{code}")
    return f"{PYTHON} {path}"


async def stored(job, number=1):
    """Wait until the job has that checkpoint, or a later one."""

    async def has_it():
        return (listed := await job.checkpoints()) and listed[0].number >= number

    await until(has_it)


async def downloaded(site, job, **options):
    """Download the job's checkpoint to a new directory, and return that."""
    directory = site.path / f"download{len(list(site.path.glob('download*')))}"
    await job.download(directory, **options)
    return directory / "checkpoint"


async def until_holds(site, job, name, text=None):
    """Wait until the latest checkpoint has that file, with that text if any is given."""

    async def holds():
        path = await downloaded(site, job) / name
        return path.exists() and text in (None, path.read_bytes().decode(errors="replace"))

    await until(holds)


async def own_lines(site, job, attempt=2):
    """Wait for the job to succeed, and return one attempt's output without jobsctl's own lines."""
    status, lines = await outcome(site, job)
    assert status == "SUCCEEDED", lines
    return [line for line in lines if line.attempt == attempt and not line.startswith("jobsctl:")]
