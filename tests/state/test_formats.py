"""What every earlier version stored must open whole."""

import tarfile
import time

import pytest

from jobsctl import Status
from jobsctl.clock import Clock
from jobsctl.controller.app import open_controller
from jobsctl.home import Home
from jobsctl.views import JobFilter
from tests.harness import until
from tests.state.make_format import FORMATS


@pytest.mark.parametrize("archive", sorted(FORMATS.glob("*.tar.gz")), ids=lambda path: path.name)
async def test_an_earlier_home_opens_and_its_jobs_go_on(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
        age = time.time() - stored.getmember("state.db").mtime
    clock = Clock(lambda: time.time() - age)  # or its staged files would have expired

    async with open_controller(Home(tmp_path), clock=clock) as controller:
        (retry,) = await controller.submitter.retry([1], {}, None)
        await until(lambda: not controller.components.registry.active)

        async def output(job_id):
            return b"".join([chunk.data async for chunk in controller.logs(job_id)]).decode()

        statuses = [job.status for job in await controller.jobs(JobFilter())]
        assert statuses == [Status.SUCCEEDED] * 5 + [Status.FAILED]
        assert [await output(job_id) for job_id in (2, 3, 4, 5, retry)] == [
            "1\n",
            "2\n",
            "8\n8\n",
            "after\n",
            "hello\nsaved\n",
        ]
        assert (await controller.show(1)).attempts[0].reason == "`run` exited with code 1"
