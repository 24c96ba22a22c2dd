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


STREAMS = """
def write(name, step, dies=False):
    with open(name, "w") as file:
        file.write('{"step": %%d, "seen": [' %% step if name.endswith("json") else "step,seen\\n")
        for _ in range(4 if dies else 4 + step):
            file.write("1,\\n" * 5000); file.flush(); time.sleep(0.15)
        if dies: os.kill(os.getpid(), 9)
        file.write("1]}" if name.endswith("json") else "%%d,end\\n" %% step)
def wait(name):
    while not os.path.exists(os.environ["SCRATCH"] + name): time.sleep(0.05)
%s
"""


@pytest.mark.parametrize(("name", "end"), [("state.json", "1]}"), ("results.csv", "2,end")])
async def test_text_that_is_written_in_a_stream_is_not_taken_for_a_log(installation, name, end):
    code = STREAMS % f"write({name!r}, 2); wait('/go'); write({name!r}, 3, dies=True)"
    restarts = {"job_recovery": {"max_restarts_on_errors": 1}}
    script = resumed(python(installation, code), f"tail -n 1 {name}")
    job = await installation.submit(script, resources=restarts)
    await stored(job)
    (installation.path / "go").touch()
    assert await own_lines(installation, job) == [end]


async def test_streamed_state_waits_for_the_weights_that_follow_it(installation):
    code = """write("state.json", 1); open("model.pt", "w").write("1"); wait("/go")
write("state.json", 2); file = open("model.pt", "w"); time.sleep(5); print("writing", flush=True)
time.sleep(600)"""
    script = resumed(python(installation, STREAMS % code), "head -c 10 state.json; cat model.pt")
    job = await installation.submit(script)
    await until_holds(installation, job, "model.pt")
    (installation.path / "go").touch()
    await installation.until_logged(job, "writing")
    await preempt(installation, job)
    assert await own_lines(installation, job) == ['{"step": 11']


@pytest.mark.parametrize(
    ("save", "lines"),
    [("seq 5000 >new; mv new todo", "5000"), ("mv todo todo.bak; seq 100 >todo", "10000")],
    ids=["renamed into place", "cut short beside its backup"],
)
async def test_a_smaller_file_before_a_failure_is_kept_if_it_was_renamed(installation, save, lines):
    script = f"seq 10000 >todo; {AWAIT_GO}; {save}; exit 1"
    restarts = {"job_recovery": {"max_restarts_on_errors": 1}}
    job = await installation.submit(resumed(script, "wc -l <todo"), resources=restarts)
    await stored(job)
    (installation.path / "go").touch()
    assert await own_lines(installation, job) == [lines]


@pytest.mark.parametrize(("name", "line"), [("done.yaml", "- 1"), ("history.json", "{},")])
async def test_a_document_that_is_appended_to_is_stored(installation, name, line):
    job = await installation.submit(f"{ENTER}while :; do echo '{line}' >>{name}; sleep 0.3; done")
    await stored(job)
    assert (await downloaded(installation, job) / name).read_text().startswith(f"{line}\n" * 2)


async def test_what_a_handler_saves_on_a_cancel_is_stored(installation):
    script = "echo 1 >model.pt; trap 'echo 2 >model.pt; exit' TERM; while :; do sleep 0.1; done"
    job = await installation.submit(ENTER + script)
    await stored(job)
    await job.cancel()
    await installation.finalized(job)
    assert (await downloaded(installation, job) / "model.pt").read_text() == "2\n"


async def test_a_first_checkpoint_in_which_a_glob_finds_nothing_is_dropped(installation):
    load = "import glob\nif os.path.exists('step-1'):\n    print(glob.glob('step-1/optim*')[0])"
    script = resumed("mkdir step-1; echo 1 >step-1/model.pt; sleep 600", python(installation, load))
    job = await installation.submit(script)
    await stored(job)
    await preempt(installation, job)
    assert await own_lines(installation, job, attempt=3) == []
