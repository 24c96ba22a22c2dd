"""A home on a small file system, which really fills up."""

import subprocess
from contextlib import suppress

import pytest

from jobsctl import JobsctlError, JobSpec, Status
from tests.harness import open_installation, until

pytestmark = pytest.mark.hosts


@pytest.fixture
async def small(tmp_path):
    """An installation whose home has 96 MB. Its nodes have a disk of their own, as in a cloud."""
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], check=True)
    try:
        async with open_installation(tmp_path, disk / "home") as installation:
            installation.home.create()
            (tmp_path / "nodes").mkdir()
            (installation.home.path / "nodes").symlink_to(tmp_path / "nodes")
            yield installation
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


async def submit_until_refused(installation, running):
    for _ in range(1000):  # the database's own files may have some room left
        await installation.client.submit(JobSpec(run="true"), depends_on=[running.id])


async def test_jobs_can_be_cancelled_and_deleted_and_the_controller_restarted(small):
    ended = await small.submit("seq 1000")
    running = await small.submit("echo up; sleep 600")
    await small.finalized(ended)
    await small.until_logged(running, "up")
    await until(small.home.reserve.exists)
    fill(small.home.path.parent)
    with pytest.raises(JobsctlError, match="Cannot write"):
        await submit_until_refused(small, running)
    small.cli("cancel", "-ay")
    assert (await running.wait()).status is Status.CANCELLED
    await small.kill_controller()
    fill(small.home.path.parent)
    small.cli("delete", "-y", ended.id)
    assert ended.id not in [job.id for job in await small.client.jobs()]


async def test_output_alone_cannot_fill_the_disk_and_its_end_is_kept(small):
    job = await small.submit("seq 20000000")  # 169 MB
    assert (await job.wait()).status is Status.SUCCEEDED
    assert small.log_bytes(job) < 80 << 20
    assert small.cli("logs", job.id, "--tail=1").stdout.endswith("20000000\n")
    info, lines = await small.run("echo next")
    assert (info.status, lines) == (Status.SUCCEEDED, ["next"])
