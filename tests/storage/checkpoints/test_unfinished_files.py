"""A half-written file or checkpoint is left out, and a finished one is not."""

import pytest

from tests.harness import AWAIT_GO, until
from tests.storage.helpers import (
    ENTER,
    PYTHON,
    downloaded,
    outcome,
    own_lines,
    preempt,
    python,
    resumed,
    stored,
    until_holds,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("pipe", ["", "| tee /dev/null"])
async def test_what_a_killed_process_was_writing_is_not_kept(installation, pipe):
    writer = "f = open('state', 'w'); f.write('to'); f.flush(); print('writing'); time.sleep(600)"
    script = f"""echo good >state; until [ -e $SCRATCH/go ]; do sleep 0.05; done
{PYTHON} -c "import time; {writer}" {pipe}"""
    job = await installation.submit(resumed(script))
    await until(lambda: list(installation.home.bucket.rglob("*.json.gz")))  # once it is quiet
    (installation.path / "go").touch()
    await installation.until_logged(job, "writing")
    await preempt(installation, job, "--notice", 60)
    assert (await outcome(installation, job))[1][-1] == "good"


@pytest.mark.parametrize("notice", [[], ["--notice", 4]], ids=["no notice", "short notice"])
@pytest.mark.parametrize("deletes_first", [False, True])
async def test_a_checkpoint_that_lacks_files_is_left_out(installation, notice, deletes_first):
    script = f"""mkdir checkpoint-10; echo 10 | tee checkpoint-10/{{weights,moments}}; {AWAIT_GO}
        {"rm -r checkpoint-10; sleep 1.5" * deletes_first}
        mkdir checkpoint-20; echo 20 >checkpoint-20/weights; sleep 600"""
    job = await installation.submit(resumed(script, "ls; cat */*"))
    await stored(job)
    (installation.path / "go").touch()
    await installation.until_logged(
        job, "checkpoint-20 is left out of the checkpoint: it lacks moments"
    )
    await preempt(installation, job, *notice)
    assert await own_lines(installation, job) == ["checkpoint-10", "10", "10"]


REWRITES = """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
def write(step, delay):
    with open("state.pt", "w") as file:
        file.write(step * 5000); file.flush()
        if delay: print("writing")
        time.sleep(delay)
        file.write(step * 5000)
write("1", 0)
while not os.path.exists(os.environ["SCRATCH"] + "/go"): time.sleep(0.05)
write("2", %d)
time.sleep(600)
"""


@pytest.mark.parametrize(("delay", "notice", "step"), [(2, 60, "2"), (600, 4, "1")])
async def test_a_write_may_finish_if_the_notice_allows_and_is_never_kept_half_done(
    installation, delay, notice, step
):
    job = await installation.submit(resumed(python(installation, REWRITES % delay)))
    await stored(job)
    (installation.path / "go").touch()
    await installation.until_logged(job, "writing")
    await preempt(installation, job, "--notice", notice)
    assert await own_lines(installation, job) == [step * 10_000]


async def test_a_file_that_stays_half_written_is_named_and_holds_up_no_other(installation):
    script = f"""{python(installation, REWRITES % 600)} & {AWAIT_GO}; sleep 1.5
        mkdir other; echo new >other/model; wait"""
    job = await installation.submit(resumed(script, "cat other/model state.pt"))
    await stored(job)
    (installation.path / "go").touch()
    await installation.until_logged(
        job, "state.pt is left out of the checkpoint: it is open for writing"
    )
    await until_holds(installation, job, "other/model")
    await preempt(installation, job)
    assert await own_lines(installation, job) == ["new", "1" * 10_000]


async def test_a_checkpoint_that_was_finished_just_before_a_kill_is_kept(installation):
    script = "mkdir step-1; echo whole >step-1/model; kill -9 $$"
    restarts = {"job_recovery": {"max_restarts_on_errors": 1}}
    job = await installation.submit(resumed(script, "cat */model"), resources=restarts)
    assert await own_lines(installation, job) == ["whole"]


async def test_text_that_is_rewritten_slowly_is_not_taken_for_a_log(installation):
    script = f"""seq 100 >vectors.txt; {AWAIT_GO}
        for n in $(seq 100); do echo $n; [ $n = 35 ] && echo slow >&2; sleep .2
        done >vectors.txt"""
    job = await installation.submit(resumed(script, "wc -l <vectors.txt"))
    await stored(job)
    (installation.path / "go").touch()
    await installation.until_logged(job, "slow")
    await preempt(installation, job)
    assert await own_lines(installation, job) == ["100"]


async def test_a_handler_may_save_less_than_the_job_usually_does(installation):
    script = """echo 1 >model.pt; sleep 0.1; echo 1 >optimizer.pt
        trap 'echo 2 >model.pt; exit' TERM; sleep 600"""
    job = await installation.submit(resumed(script, "cat model.pt"))
    await stored(job)
    await preempt(installation, job, "--notice", 60)
    assert await own_lines(installation, job) == ["2"]


async def test_a_copy_that_the_script_left_running_may_finish(installation):
    job = await installation.submit(f"{ENTER}(echo a; sleep 2; echo b) >model.pt &")
    assert (await outcome(installation, job))[0] == "SUCCEEDED"
    assert (await downloaded(installation, job) / "model.pt").read_text() == "a\nb\n"
