"""A directory that is never at rest, as a training run's is, loses no finished checkpoint."""

import asyncio
import json
import os
import time

import pytest

from tests.harness import AWAIT_GO, is_alive, until
from tests.storage.test_checkpoints import (
    ENTER,
    OVER_THE_LINK,
    PYTHON,
    SAVE,
    both_ways,
    objects,
    outcome,
    preempt,
    resumed,
)

pytestmark = pytest.mark.slow

IDLE_AT_ONCE = {"autostop": {"idle_minutes": 0}}


def python(site, code):
    """A command that runs the code."""
    path = site.path / f"script{len(list(site.path.glob('script*')))}.py"
    path.write_text(f"import os, signal, sys, time\n{code}")
    return f"{PYTHON} {path}"


async def stored(job, number=1):
    async def has_it():
        return (listed := await job.checkpoints()) and listed[0].number >= number

    await until(has_it)


async def downloaded(site, job, **options):
    directory = site.path / f"download{len(list(site.path.glob('download*')))}"
    await job.download(directory, **options)
    return directory / "checkpoint"


async def until_holds(site, job, name, text=None):
    async def holds():
        path = await downloaded(site, job) / name
        return path.exists() and text in (None, path.read_bytes().decode(errors="replace"))

    await until(holds)


async def own_lines(site, job, attempt=2):
    status, lines = await outcome(site, job)
    assert status == "SUCCEEDED", lines
    return [line for line in lines if line.attempt == attempt and not line.startswith("jobsctl:")]


NEIGHBOURS = {
    "tee": "while sleep 0.05; do echo line; done | tee -a train.log >/dev/null",
    "redirection": "while sleep 0.05; do echo line; done >monitor.txt",
    "csv": "while sleep 0.3; do echo 1,2 >>history.csv; done",
    "tensorboard": "while sleep 0.05; do head -c 99 /dev/urandom; done >events.out.tfevents.1",
    "binary stream": "while sleep 0.05; do head -c 99 /dev/urandom; done >trace",
    "heartbeat": "while sleep 0.05; do date +%N >status.json; done",
    "slow heartbeat": "while sleep 0.6; do date +%N >status.json; done",
    "samples": "mkdir samples; for n in $(seq 600); do sleep 0.1; echo $n >samples/$n.png; done",
    "replay buffer": "while sleep 0.05; do head -c 99 /dev/urandom; done >>replay.bin",
    "open and idle": "sleep 600 >held",
    "sqlite": f"""{PYTHON} -c 'import sqlite3, time
db = sqlite3.connect("runs.db"); db.execute("create table t(x)")
while 1: db.execute("insert into t values (1)"); db.commit(); time.sleep(0.05)'""",
    "memory map": f"""{PYTHON} -c 'import mmap, os, time
f = open("buffer.bin", "w+b"); f.truncate(1 << 24); m = mmap.mmap(f.fileno(), 0)
while 1: m[:8] = os.urandom(8); time.sleep(0.05)'""",
}


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
async def test_a_checkpoint_is_stored_whatever_goes_on_beside_it(site, neighbour):
    script = f"""({NEIGHBOURS[neighbour]}) &
        for n in 1 2 3; do sleep 0.5; mkdir step-$n; echo $n >step-$n/model; done; sleep 600"""
    job = await site.submit(resumed(script, "cat step-*/model"))
    await until_holds(site, job, "step-3/model")
    await preempt(site, job)
    assert await own_lines(site, job) == ["1", "2", "3"]


async def test_logs_come_back_but_are_no_checkpoints(site):
    script = """head -c 9000000 /dev/urandom >model.pt
        for n in $(seq 600); do echo $n,0.5 >>curve.csv; echo $n >>train.log; sleep 0.1; done"""
    job = await site.submit(ENTER + script)
    await stored(job)
    (first,) = await job.checkpoints()

    async def has_later_lines():
        return "60" in (await downloaded(site, job) / "train.log").read_text().split()

    await until(has_later_lines)
    assert [(each.number, each.at) for each in await job.checkpoints()] == [(1, first.at)]
    assert sum(path.stat().st_size for path in objects(site)) < 9_100_000


async def test_a_job_that_only_appends_to_a_file_resumes_from_it(site):
    script = "for n in $(seq 600); do printf '%s\\nhalf ' $n; sleep 0.1; done >results.jsonl"
    job = await site.submit(resumed(script, "head -n 30 results.jsonl | wc -l; tail -c 1 *"))

    async def has_thirty():
        path = await downloaded(site, job) / "results.jsonl"
        return path.exists() and "30" in path.read_text().split()

    await until(has_thirty)
    await preempt(site, job)
    assert await own_lines(site, job) == ["30", ""]


async def test_a_file_that_is_rewritten_all_the_time_is_stored_whole(site):
    code = """
for step in range(1, 10**6):
    for name in ("model.pt", "optimizer.pt"):
        with open(name, "wb") as file:
            file.write(b"%08d" % step * 500_000)
    time.sleep(0.08)"""
    check = "cmp model.pt optimizer.pt && wc -c <model.pt"
    job = await site.submit(resumed(python(site, code), check))
    await stored(job, 2)
    await preempt(site, job)
    assert await own_lines(site, job) == ["4000000"]


async def test_a_model_is_kept_when_a_monitor_is_still_writing_at_the_end(site):
    monitor = "while sleep 0.1; do date; done >monitor.log &"
    job = await site.submit(f"{ENTER}{monitor}\nsleep 0.3; echo weights >model.pt")
    assert (await outcome(site, job))[0] == "SUCCEEDED"
    assert sorted(os.listdir(await downloaded(site, job))) == ["model.pt", "monitor.log"]


async def test_a_copy_that_the_script_left_running_may_finish(site):
    job = await site.submit(f"{ENTER}(echo a; sleep 2; echo b) >model.pt &")
    assert (await outcome(site, job))[0] == "SUCCEEDED"
    assert (await downloaded(site, job) / "model.pt").read_text() == "a\nb\n"


@pytest.mark.parametrize("notice", [[], ["--notice", 4]], ids=["no notice", "short notice"])
@pytest.mark.parametrize("deletes_first", [False, True])
async def test_a_checkpoint_that_lacks_files_is_left_out(site, notice, deletes_first):
    script = f"""mkdir checkpoint-10; echo 10 | tee checkpoint-10/{{weights,moments}}; {AWAIT_GO}
        {"rm -r checkpoint-10; sleep 1.5" * deletes_first}
        mkdir checkpoint-20; echo 20 >checkpoint-20/weights; sleep 600"""
    job = await site.submit(resumed(script, "ls; cat */*"))
    await stored(job)
    (site.path / "go").touch()
    await site.until_logged(job, "checkpoint-20 is left out of the checkpoint: it lacks moments")
    await preempt(site, job, *notice)
    assert await own_lines(site, job) == ["checkpoint-10", "10", "10"]


REWRITES = """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
def write(step, pause):
    with open("state.pt", "w") as file:
        file.write(step * 5000); file.flush()
        if pause: print("writing")
        time.sleep(pause)
        file.write(step * 5000)
write("1", 0)
while not os.path.exists(os.environ["SCRATCH"] + "/go"): time.sleep(0.05)
write("2", %d)
time.sleep(600)
"""


@pytest.mark.parametrize(("pause", "notice", "step"), [(2, 60, "2"), (600, 4, "1")])
async def test_a_write_may_finish_if_the_notice_allows_and_is_never_kept_half_done(
    site, pause, notice, step
):
    job = await site.submit(resumed(python(site, REWRITES % pause)))
    await stored(job)
    (site.path / "go").touch()
    await site.until_logged(job, "writing")
    await preempt(site, job, "--notice", notice)
    assert await own_lines(site, job) == [step * 10_000]


async def test_a_file_that_stays_half_written_is_named_and_holds_up_no_other(site):
    script = f"""{python(site, REWRITES % 600)} & {AWAIT_GO}; sleep 1.5
        mkdir other; echo new >other/model; wait"""
    job = await site.submit(resumed(script, "cat other/model state.pt"))
    await stored(job)
    (site.path / "go").touch()
    await site.until_logged(job, "state.pt is left out of the checkpoint: it is open for writing")
    await until_holds(site, job, "other/model")
    await preempt(site, job)
    assert await own_lines(site, job) == ["new", "1" * 10_000]


async def test_a_checkpoint_that_was_finished_just_before_a_kill_is_kept(site):
    script = "mkdir step-1; echo whole >step-1/model; kill -9 $$"
    restarts = {"job_recovery": {"max_restarts_on_errors": 1}}
    job = await site.submit(resumed(script, "cat */model"), resources=restarts)
    assert await own_lines(site, job) == ["whole"]


async def test_a_stale_copy_never_beats_the_shard_that_another_rank_wrote(site):
    script = f"""{ENTER}chmod -R u+rw .; touch -c shard*; echo found $(cat shard* 2>/dev/null)
        [ $JOBSCTL_ATTEMPT = 3 ] && exit
        echo $((JOBSCTL_ATTEMPT * 5)) >shard$SKYPILOT_NODE_RANK; sleep 600"""
    job = await site.submit(script, num_nodes=2)
    for step in ("5\n", "10\n"):
        for name in ("shard0", "shard1"):
            await until_holds(site, job, name, step)
        await preempt(site, job)
    assert await own_lines(site, job, attempt=3) == ["found 10 10"] * 2


async def test_shards_are_stored_together_when_one_rank_is_slower(site):
    script = f"""echo 1 >shard$SKYPILOT_NODE_RANK; {AWAIT_GO}
        [ $SKYPILOT_NODE_RANK = 1 ] || echo 2 >shard0; sleep 600"""
    job = await site.submit(resumed(script, "echo $(cat shard*)"), num_nodes=2)
    await until_holds(site, job, "shard1")
    await until_holds(site, job, "shard0")
    (site.path / "go").touch()
    await site.until_logged(job, "shard1 is not rewritten yet")
    await preempt(site, job, "--notice", 4)
    assert await own_lines(site, job) == ["1 1"] * 2


async def test_what_rank_0_rotates_out_is_gone_for_every_rank(site):
    script = f"""{ENTER}for n in 10 20 30 40; do mkdir checkpoint-$n
        echo >checkpoint-$n/rng_state_$SKYPILOT_NODE_RANK.pth
        [ $SKYPILOT_NODE_RANK = 1 ] || rm -rf checkpoint-$((n - 20)); sleep 0.5; done"""
    job = await site.submit(script, num_nodes=2)
    await job.wait()
    directory = await downloaded(site, job)
    assert sorted(str(path.relative_to(directory)) for path in directory.glob("*/*")) == [
        f"checkpoint-{n}/rng_state_{rank}.pth" for n in (30, 40) for rank in (0, 1)
    ]


async def test_nodes_that_are_lost_with_the_controller_away_have_left_their_checkpoint(site):
    script = f"echo up; {AWAIT_GO}; mkdir step-1; echo 1 >step-1/rank$SKYPILOT_NODE_RANK; sleep 600"
    job = await site.submit(resumed(script, "echo $(ls step-1)"), num_nodes=2)
    await site.until_logged(job, "up", times=2)
    agents = [await site.agent(job, rank) for rank in (0, 1)]
    site.stop_controller()
    (site.path / "go").touch()

    def have_left_it():
        parts = list(site.home.bucket.rglob("1-[01]/part"))
        return len(parts) == 2 and all(b'"serial": 0' not in part.read_bytes() for part in parts)

    await until(have_left_it)
    for agent in agents:
        agent.kill()
    assert await own_lines(site, job) == ["rank0 rank1"] * 2


async def test_the_stored_size_stays_near_that_of_the_checkpoints_kept(site):
    code = """from jobsctl.checkpoint import save
for step in range(200):
    open("model", "wb").write(os.urandom(6 << 20)); open(f"note{step}", "w").write(str(step))
    save()
print("saved"); time.sleep(600)"""
    job = await site.submit(ENTER + python(site, code))
    await site.until_logged(job, "saved", seconds=110)
    assert sum(path.stat().st_size for path in objects(site)) < 6.1 * (6 << 20)
    await job.cancel()
    await until(lambda: sum(path.stat().st_size for path in objects(site)) < 3.1 * (6 << 20))
    assert len(os.listdir(await downloaded(site, job))) == 201


@pytest.mark.timeout(300)
async def test_a_directory_of_very_many_files_is_stored(site):
    code = """for n in range(170_000):
    if not n % 1000: os.mkdir(folder := f"{n:050}")
    open(f"{folder}/{n:059}", "w").close()"""
    job = await site.submit(ENTER + python(site, code))
    assert (await job.wait()).status == "SUCCEEDED"
    assert (await job.checkpoints())[0].files == 170_000


async def test_a_file_from_the_far_future_is_stored(site):
    job = await site.submit(f"{ENTER}echo late >state; touch -d 2300-01-01 state")
    await job.wait()
    path = await downloaded(site, job) / "state"
    assert (path.read_text(), time.gmtime(path.stat().st_mtime).tm_year >= 2299) == ("late\n", True)


@both_ways
@pytest.mark.timeout(300)
async def test_a_download_is_one_whole_checkpoint_however_fast_the_job_saves(site, config):
    code = """from jobsctl.checkpoint import save
for step in range(10**4):
    block = os.urandom(1 << 20)
    with open("model", "wb") as file:
        file.writelines(block[:-2] + n.to_bytes(2, "big") for n in range(400))
    open("key", "wb").write(block[:8]); save()"""
    job = await site.submit(ENTER + python(site, code), config=config)
    await stored(job, 2)
    url = f"/v1/jobs/{job.id}/tasks/0/checkpoint"
    manifest = (await site.client.api.call("GET", url))["manifest"]
    await stored(job, (await job.checkpoints())[0].number + 4)
    assert (site.home.bucket / manifest).exists()
    await asyncio.to_thread(site.cli, "download", job.id, "got")
    model, key = ((site.path / "got/checkpoint" / name).read_bytes() for name in ("model", "key"))
    assert (len(model), model.count(key)) == (400 << 20, 400)


@pytest.mark.servers
@pytest.mark.timeout(300)
async def test_save_stores_each_time_while_a_monitor_appends(site, own_minio, name):
    script = f"""{ENTER}while sleep 0.01; do echo line; done >>monitor.log &
        for n in 1 2 3 4; do head -c 1G /dev/urandom >model; {SAVE}; echo saved; done; sleep 600"""
    config = {"jobs": {"bucket": own_minio.create(name)}}
    job = site.cli_submit(site.write("job.yaml", {"run": script, "config": config}))
    await site.until_logged(job, "saved", times=4, seconds=240)
    await stored(job, 4)
    assert [(each.number, each.explicit, each.size >> 30) for each in await job.checkpoints()] == [
        (number, True, 1) for number in (4, 3, 2)
    ]


@both_ways
async def test_save_raises_when_the_store_cannot_take_it(site, config):
    job = await site.submit(f"{ENTER}echo up; {AWAIT_GO}; echo 1 >state; {SAVE}", config=config)
    await site.until_logged(job, "up")
    site.home.bucket.mkdir(exist_ok=True)
    folder = site.home.bucket
    folder.rename(site.path / "moved")
    folder.write_text("not a directory")
    (site.path / "go").touch()
    await site.until_logged(job, "SaveError: The checkpoint was not stored")
    folder.unlink()
    (site.path / "moved").rename(folder)


async def test_save_waits_for_a_controller_that_is_away(site):
    script = f"{ENTER}echo up; {AWAIT_GO}; echo 1 >state; {SAVE}; touch $SCRATCH/saved; sleep 600"
    job = await site.submit(script, config=OVER_THE_LINK)
    await site.until_logged(job, "up")
    site.stop_controller()
    (site.path / "go").touch()
    (spool,) = site.home.path.glob("nodes/*/output-1.log")
    await until(lambda: "save() is waiting" in spool.read_text())
    assert not (site.path / "saved").exists()
    await job.info()
    await until((site.path / "saved").exists)
    assert len(await job.checkpoints()) == 1


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("then", ["true", SAVE], ids=["exit", "save()"])
async def test_autostop_spares_a_node_that_has_the_only_copy_of_a_checkpoint(site, nodes, then):
    script = f"{ENTER}echo up; {AWAIT_GO}; echo $JOBSCTL_ATTEMPT >model; {then}"
    job = await site.submit(script, config=OVER_THE_LINK, num_nodes=nodes, resources=IDLE_AT_ONCE)
    await site.until_logged(job, "up", times=nodes)
    site.stop_controller()
    (site.path / "go").touch()
    await asyncio.sleep(8)
    assert (await outcome(site, job))[0] == "SUCCEEDED"
    assert (await downloaded(site, job) / "model").read_text() == "1\n"


async def test_nodes_that_autostop_ends_during_save_have_left_their_checkpoint(site):
    script = f"echo up; {AWAIT_GO}; echo 1 >rank$SKYPILOT_NODE_RANK; {SAVE}; sleep 600"
    job = await site.submit(resumed(script, "echo $(ls)"), num_nodes=2, resources=IDLE_AT_ONCE)
    await site.until_logged(job, "up", times=2)
    agents = [await site.agent(job, rank) for rank in (0, 1)]
    site.stop_controller()
    (site.path / "go").touch()
    await until(lambda: not any(is_alive(agent.pid) for agent in agents))
    assert await own_lines(site, job) == ["rank0 rank1"] * 2


async def test_all_the_running_time_of_a_job_with_no_checkpoint_is_lost(site):
    job = await site.submit(resumed("echo hello >train.log; sleep 3; echo up; sleep 600", "true"))
    await site.until_logged(job, "up")
    await preempt(site, job)
    info = await site.settled(job)
    assert info.attempts[0].seconds_lost >= 2.9
    shown = await asyncio.to_thread(site.cli, "show", job.id)
    assert "Checkpoint: none" in shown.stdout
    assert json.loads(site.cli("show", job.id, "-o", "json").stdout)["last_checkpoint_at"] is None


async def test_save_in_setup_raises_instead_of_waiting(site):
    info, lines = await site.run("true", setup=SAVE)
    assert info.status == "FAILED_SETUP"
    assert lines[-1].endswith("save() works in `run`, not in `setup`")


async def test_setup_may_make_the_checkpoint_dir_and_any_name_in_it_comes_back(site):
    script = """cat outputs/* 2>/dev/null && exit
        echo kept >outputs/$'caf\\xe9 \\n'; cat ../note; sleep 600"""
    setup = "[ -z $(ls -A) ] && mkdir outputs && echo up >~/note"
    job = await site.submit(script, setup=setup, job={"checkpoint_dir": "outputs"})
    await site.until_logged(job, "up")
    await preempt(site, job, "--notice", 60)
    assert await own_lines(site, job) == ["kept"]


async def test_results_that_one_rank_writes_back_to_back_hold_up_no_other(site):
    script = f"""{ENTER}[ $SKYPILOT_NODE_RANK = 1 ] || {{ sleep 1; echo 1 >model.pt; sleep 600; }}
        for n in $(seq 600); do (echo $n; sleep 1) >shard_$n.tar; done"""
    job = await site.submit(script, num_nodes=2)
    await asyncio.wait_for(until_holds(site, job, "model.pt"), 25)
    await asyncio.wait_for(until_holds(site, job, "shard_2.tar"), 15)


async def test_text_that_is_rewritten_slowly_is_not_taken_for_a_log(site):
    script = f"""seq 100 >vectors.txt; {AWAIT_GO}
        for n in $(seq 100); do echo $n; [ $n = 35 ] && echo slow >&2; sleep .2
        done >vectors.txt"""
    job = await site.submit(resumed(script, "wc -l <vectors.txt"))
    await stored(job)
    (site.path / "go").touch()
    await site.until_logged(job, "slow")
    await preempt(site, job)
    assert await own_lines(site, job) == ["100"]


async def test_a_handler_may_save_less_than_the_job_usually_does(site):
    script = """echo 1 >model.pt; sleep 0.1; echo 1 >optimizer.pt
        trap 'echo 2 >model.pt; exit' TERM; sleep 600"""
    job = await site.submit(resumed(script, "cat model.pt"))
    await stored(job)
    await preempt(site, job, "--notice", 60)
    assert await own_lines(site, job) == ["2"]


async def test_a_result_that_a_background_process_merely_holds_open_is_kept(site):
    job = await site.submit(f"{ENTER}exec 5>results.json; echo [1] >&5; sleep 600 &")
    assert (await outcome(site, job))[0] == "SUCCEEDED"
    assert (await downloaded(site, job) / "results.json").read_text() == "[1]\n"


async def test_the_next_nodes_setup_cannot_touch_a_checkpoint_that_is_being_saved(site):
    (site.path / "prepare").write_text("echo fresh >$JOBSCTL_CHECKPOINT_DIR/model.pt")
    script = "echo trained >model.pt; trap 'sleep 3; exit' TERM; echo up; sleep 600"
    job = await site.submit(resumed(script), setup="bash $SCRATCH/prepare")
    await site.until_logged(job, "up")
    await preempt(site, job, "--notice", 60)
    assert await own_lines(site, job) == ["trained"]


@pytest.mark.parametrize("stage", ["setup", "run"])
async def test_a_link_to_the_users_own_files_is_never_emptied(site, stage):
    (site.path / "mine").mkdir()
    (site.path / "mine/file").touch()
    link = "rmdir $JOBSCTL_CHECKPOINT_DIR; ln -s $SCRATCH/mine $JOBSCTL_CHECKPOINT_DIR"
    fields = {"run": "true", stage: link + "; false" * (stage == "run")}
    info, _ = await site.run(resources={"job_recovery": {"max_restarts_on_errors": 1}}, **fields)
    assert info.status.is_failure
    assert (site.path / "mine/file").exists()
