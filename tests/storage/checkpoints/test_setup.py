"""What `setup` and links may do to the checkpoint directory."""

import pytest

from tests.storage.helpers import own_lines, preempt, resumed

pytestmark = pytest.mark.slow


async def test_setup_may_make_the_checkpoint_dir_and_any_name_in_it_comes_back(installation):
    script = """cat outputs/* 2>/dev/null && exit
        echo kept >outputs/$'caf\\xe9 \\n'; cat ../note; sleep 600"""
    setup = "[ -z $(ls -A) ] && mkdir outputs && echo up >~/note"
    job = await installation.submit(script, setup=setup, job={"checkpoint_dir": "outputs"})
    await installation.until_logged(job, "up")
    await preempt(installation, job, "--notice", 60)
    assert await own_lines(installation, job) == ["kept"]


async def test_the_next_nodes_setup_cannot_touch_a_checkpoint_that_is_being_saved(installation):
    (installation.path / "prepare").write_text("echo fresh >$JOBSCTL_CHECKPOINT_DIR/model.pt")
    script = "echo trained >model.pt; trap 'sleep 3; exit' TERM; echo up; sleep 600"
    job = await installation.submit(resumed(script), setup="bash $SCRATCH/prepare")
    await installation.until_logged(job, "up")
    await preempt(installation, job, "--notice", 60)
    assert await own_lines(installation, job) == ["trained"]


@pytest.mark.parametrize("stage", ["setup", "run"])
async def test_a_link_to_the_users_own_files_is_never_emptied(installation, stage):
    (installation.path / "mine").mkdir()
    (installation.path / "mine/file").touch()
    link = "rmdir $JOBSCTL_CHECKPOINT_DIR; ln -s $SCRATCH/mine $JOBSCTL_CHECKPOINT_DIR"
    fields = {"run": "true", stage: link + "; false" * (stage == "run")}
    info, _ = await installation.run(
        resources={"job_recovery": {"max_restarts_on_errors": 1}}, **fields
    )
    assert info.status.is_failure
    assert (installation.path / "mine/file").exists()
