"""Only one copy of a home may run a controller."""

import json
import subprocess

import pytest

from jobsctl import JobsctlError, Status
from jobsctl.controller.ownership import claim_home
from jobsctl.home import Home
from tests.harness import AWAIT_GO, open_installation


async def test_a_copy_starts_no_controller_and_the_originals_job_runs_on(installation):
    job = await installation.submit(f"echo up; {AWAIT_GO}")
    await installation.until_logged(job, "up")
    copy = installation.path / "copy"
    subprocess.run(["cp", "-a", installation.home.path, copy], check=True)
    message = installation.cli("queue", env={"JOBSCTL_HOME": str(copy)}, check=1).stderr
    assert f"is a copy of {installation.home.path}" in message and "controller restore" in message
    (installation.path / "go").touch()
    info = await job.wait()
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 0)


async def test_a_home_that_was_moved_still_works(tmp_path):
    async with open_installation(tmp_path) as old:
        await old.run("echo first")
    old.home.path.rename(tmp_path / "moved")
    async with open_installation(tmp_path, tmp_path / "moved") as new:
        assert await new.lines(new.client.job(1)) == ["first"]
        assert (await new.run("true"))[0].status is Status.SUCCEEDED


def test_a_copy_stays_one_after_the_original_has_moved(tmp_path):
    (home := Home(tmp_path / "home")).create()
    claim_home(home)
    subprocess.run(["cp", "-a", home.path, tmp_path / "copy"], check=True)
    claim_home(Home(home.path.rename(tmp_path / "moved")))
    with pytest.raises(JobsctlError, match="was copied from"):
        claim_home(Home(tmp_path / "copy"))


@pytest.mark.parametrize("is_same_disk", [True, False])
def test_on_another_host_only_the_same_disk_is_accepted(tmp_path, is_same_disk):
    home = Home(tmp_path)
    inode = tmp_path.stat().st_ino + (0 if is_same_disk else 1)
    home.owner.write_text(json.dumps(["elsewhere", str(tmp_path), 1, inode]))
    if is_same_disk:
        claim_home(home)
        assert "elsewhere" not in home.owner.read_text()
    else:
        with pytest.raises(JobsctlError, match="was copied from elsewhere"):
            claim_home(home)
