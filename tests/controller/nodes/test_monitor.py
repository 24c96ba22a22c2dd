"""A node that cannot be reached, while its provider says that it runs."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from jobsctl import JobSpec, Status
from jobsctl.controller.admission.submission import Submission
from jobsctl.controller.app import open_controller
from jobsctl.home import Home
from jobsctl.providers.local.provider import LocalProvider
from tests.harness import until

TIMEOUT = 2


class PartitionedProvider(LocalProvider):
    """Reaches the nodes of a job only while that job's id is not in `cut`."""

    cut: set

    @asynccontextmanager
    async def connect(self, machine):
        job_id = int(machine.name.split("-")[2])
        if job_id in self.cut:
            raise OSError("no route to the host")
        async with super().connect(machine) as stream:
            self.streams[job_id] = stream
            yield stream

    async def open(self):
        self.cut, self.streams = set(), {}
        await super().open()

    def cut_off(self, *job_ids):
        self.cut = set(job_ids)
        for job_id in job_ids:
            self.streams[job_id].writer.close()


@pytest.mark.slow
async def test_a_node_is_given_up_only_once_a_peer_has_long_been_reachable(tmp_path):
    async with open_controller(
        Home(tmp_path), extra_providers={"local": PartitionedProvider}
    ) as controller:
        spec = JobSpec(run="sleep 600", config={"jobs": {"unreachable_timeout": TIMEOUT}})
        ids = await controller.submitter.submit(Submission(spec=spec, variants=[{}, {}]))
        jobs = controller.components.registry.active
        try:
            await until(lambda: all(jobs[job_id].tasks[0].progress.attempt for job_id in ids))
            provider = await controller.components.providers.get("local")
            provider.cut_off(1, 2)  # as when a VPN drops
            await asyncio.sleep(2 * TIMEOUT)
            assert "unreachable" in (await controller.show(1)).reason
            assert [jobs[job_id].tasks[0].recoveries for job_id in ids] == [0, 0]

            provider.cut_off(2)
            await until(lambda: jobs[2].tasks[0].recoveries)
            events = [event async for event in controller.events(None)]
            back = [e.at for e in events if (e.job, e.kind) == (1, "NodeConnected")][-1]
            lost = next(event.at for event in events if event.kind == "NodeLost")
            assert lost - back >= TIMEOUT - 0.1
            assert jobs[1].status is Status.RUNNING
        finally:
            await controller.cancel(ids)
            await until(lambda: not jobs)
