"""Checkpoints through a whole installation, on this machine."""

import asyncio
import random
import sys

import pytest

from jobsctl.client.download import download_checkpoint
from jobsctl.controller.app import open_controller
from jobsctl.providers.local.node import LocalNode
from tests.harness import until

OVER_THE_LINK = {"jobs": {"force_disable_cloud_bucket": True}}
both_ways = pytest.mark.parametrize("config", [{}, OVER_THE_LINK], ids=["directory", "link"])
slow = pytest.mark.slow

# The node's own Python has no jobsctl.
PYTHON = f"{sys.executable} -S"
SAVE = f"{PYTHON} -c 'from jobsctl.checkpoint import save; save()'"
ENTER = "cd $JOBSCTL_CHECKPOINT_DIR\n"


def resumed(first, then="cat *"):
    return f"{ENTER}if [ $JOBSCTL_ATTEMPT = 1 ]; then\n{first}\nelse\n{then}\nfi"


async def preempt(site, job, *flags):
    await asyncio.to_thread(site.cli, "preempt", job.id, *flags)


async def outcome(site, job):
    info = await site.settled(job)
    return info.status, await site.lines(job)


async def forget(site, job):
    site.stop_controller()
    async with open_controller(site.home) as controller:
        await controller.components.files.forget(await controller.components.registry.get(job.id))


def objects(site):
    return [path for path in site.home.bucket.rglob("*") if path.is_file()]


@both_ways
async def test_what_was_asked_for_comes_back_and_nothing_later(site, config):
    script = f"echo one >state; {SAVE}; echo two >state; echo saved; sleep 600"
    job = await site.submit(resumed(script), config=config)
    await site.until_logged(job, "saved")
    await preempt(site, job)
    assert await outcome(site, job) == ("SUCCEEDED", ["saved", "one"])


@slow
@both_ways
async def test_a_job_that_saves_on_sigterm_loses_and_repeats_no_step(site, config):
    (site.path / "train.py").write_text(
        """
import os, signal, time
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
step = int(open("step").read()) if os.path.exists("step") else 0
last = step + 5 if step else 10**6
while step < last and not stop:
    step += 1
    print(step)
    time.sleep(0.02)
open("step", "w").write(str(step))
"""
    )
    job = await site.submit(f"{ENTER}{PYTHON} $SCRATCH/train.py && echo published", config=config)
    await site.until_logged(job, "3")
    await preempt(site, job, "--notice", 60)
    status, lines = await outcome(site, job)
    assert status == "SUCCEEDED"
    assert lines == [*map(str, range(1, len(lines))), "published"]


@slow
@pytest.mark.parametrize("pipe", ["", "| tee /dev/null"])
async def test_what_a_killed_process_was_writing_is_not_kept(site, pipe):
    writer = "f = open('state', 'w'); f.write('to'); f.flush(); print('writing'); time.sleep(600)"
    script = f"""echo good >state; until [ -e $SCRATCH/go ]; do sleep 0.05; done
{PYTHON} -c "import time; {writer}" {pipe}"""
    job = await site.submit(resumed(script))
    await until(lambda: list(site.home.bucket.rglob("*.json.gz")))  # once it has settled
    (site.path / "go").touch()
    await site.until_logged(job, "writing")
    await preempt(site, job, "--notice", 60)
    assert (await outcome(site, job))[1][-1] == "good"


@slow
async def test_a_crash_by_signal_takes_no_generation_but_an_error_does(site):
    script = f"""{ENTER}cat state 2>/dev/null; case $JOBSCTL_ATTEMPT in
1) echo failed >state; exit 1 ;;
2) exec 3>state; echo torn >&3; kill -9 $$ ;;
esac"""
    job = await site.submit(script, resources={"job_recovery": {"max_restarts_on_errors": 2}})
    _, lines = await outcome(site, job)
    assert [line for line in lines if not line.startswith("jobsctl:")] == ["failed", "failed"]


@slow
async def test_a_checkpoint_is_saved_with_the_controller_away(site):
    script = f"""echo up; until [ -e $SCRATCH/go ]; do sleep 0.05; done
for n in 1 2 3 4 5 6; do echo $n >state; {SAVE}; done; touch $SCRATCH/done; sleep 600"""
    job = await site.submit(resumed(script))
    await site.until_logged(job, "up")
    site.stop_controller()
    (site.path / "go").touch()
    await until((site.path / "done").exists)
    (node,) = site.home.path.glob("nodes/*")
    await LocalNode(node).kill()
    assert await outcome(site, job) == ("SUCCEEDED", ["up", "6"])


@slow
async def test_three_generations_are_kept_and_unchanged_files_are_stored_once(site):
    script = f"""{ENTER}head -c 3000000 /dev/urandom >big; mkdir empty; ln -s big link
for n in $(seq 8); do echo $n >state; {SAVE}; done; cp -a . $SCRATCH/expected"""
    job = await site.submit(script)
    assert (await outcome(site, job))[0] == "SUCCEEDED"
    await until(lambda: len(objects(site)) == 3 + 4)  # manifests; the big pack and three small
    assert sum(path.stat().st_size for path in objects(site)) < 3_010_000
    assert await download_checkpoint(site.client.api, job.id, 0, site.path / "got")
    for name in ("big", "state", "link"):
        assert (site.path / "got" / name).read_bytes() == (
            site.path / "expected" / name
        ).read_bytes()
    assert (site.path / "got/empty").is_dir()


@slow
async def test_a_damaged_generation_gives_way_to_the_one_before(site):
    script = f"echo one >state; {SAVE}; echo two >state; {SAVE}; echo saved; sleep 600"
    job = await site.submit(resumed(script), config=OVER_THE_LINK)
    await site.until_logged(job, "saved")
    next(path for path in objects(site) if path.read_bytes() == b"two\n").write_text("owt\n")
    await preempt(site, job)
    _, lines = await outcome(site, job)
    assert "fails its checksum" in lines[1]
    assert lines[2] == "one"


@slow
async def test_a_retry_starts_from_the_checkpoint_even_once_its_job_is_deleted(site):
    script = f"""{ENTER}[ -e state ] || {{ echo first >state; exit 1; }}
until [ -e $SCRATCH/go ]; do sleep 0.05; done; cat state"""
    first = await site.submit(script)
    await site.settled(first)
    await asyncio.to_thread(site.cli, "retry", first.id, "-d")
    retry = site.client.job(first.id + 1)
    await site.until_job(retry, lambda info: info.status == "RUNNING")
    await forget(site, first)
    await preempt(site, retry)
    (site.path / "go").touch()
    assert await outcome(site, retry) == ("SUCCEEDED", ["first"])

    await forget(site, retry)
    await site.client.jobs()
    await until(lambda: not objects(site))


@slow
async def test_every_rank_gets_what_rank_0_alone_saved(site):
    script = f"[ $SKYPILOT_NODE_RANK = 0 ] && echo one >state && {SAVE} && echo saved; sleep 600"
    job = await site.submit(resumed(script), num_nodes=2)
    await site.until_logged(job, "saved")
    await preempt(site, job, "--node", 0)
    status, lines = await outcome(site, job)
    assert (status, [line.split()[-1] for line in lines]) == ("SUCCEEDED", ["saved", "one", "one"])


@slow
@both_ways
async def test_shards_written_on_a_notice_reach_every_rank(site, config):
    script = """trap 'echo $SKYPILOT_NODE_RANK >shard$SKYPILOT_NODE_RANK; exit 0' TERM
echo up; while :; do sleep 0.05; done"""
    job = await site.submit(
        resumed(script, "echo got-$(cat * | tr -d '\\n')"), num_nodes=2, config=config
    )
    await site.until_logged(job, "up", times=2)
    await preempt(site, job, "--notice", 60, "--node", 1)
    _, lines = await outcome(site, job)
    assert sum(line.endswith("got-01") for line in lines) == 2


@slow
async def test_shards_that_settle_make_a_generation(site):
    script = "echo $SKYPILOT_NODE_RANK >shard$SKYPILOT_NODE_RANK; sleep 600"
    job = await site.submit(ENTER + script, num_nodes=2)

    async def has_both():
        await download_checkpoint(site.client.api, job.id, 0, site.path / "got")
        return len(list(site.path.glob("got/shard*"))) == 2

    await until(has_both)


SHARDED = """
import os, time
from pathlib import Path
from jobsctl.checkpoint import save
rank, attempt = os.environ["SKYPILOT_NODE_RANK"], os.environ["JOBSCTL_ATTEMPT"]

def barrier(name):
    Path(os.environ["SCRATCH"], f"barrier-{attempt}-{name}-{rank}").touch()
    while not Path(os.environ["SCRATCH"], f"barrier-{attempt}-{name}-{1 - int(rank)}").exists():
        time.sleep(0.002)

shards = [path.read_bytes() for path in sorted(Path().glob("shard*"))]
steps = [int(shard[:8]) for shard in shards]
whole = all(shard == shard[:8] * 200_000 for shard in shards)
print("restored", attempt, whole, steps)
step = max(steps, default=0)
while True:
    step += 1
    for half in "ab":
        Path(f"shard{rank}{half}").write_bytes(b"%08d" % step * 200_000)
    barrier(f"written{step}")
    save()
    barrier(f"saved{step}")
    if rank == "0":
        print("saved", attempt, step)
"""


@slow
@both_ways
async def test_a_kill_at_any_moment_restores_one_whole_generation_to_every_rank(site, config):
    (site.path / "train.py").write_text(SHARDED)
    job = await site.submit(f"{ENTER}{PYTHON} $SCRATCH/train.py", num_nodes=2, config=config)
    for attempt in range(1, 6):
        await site.until_logged(job, f"saved {attempt} ")
        await asyncio.sleep(random.uniform(0, 0.2))
        await preempt(site, job, "--node", attempt % 2)
        await site.until_logged(job, f"restored {attempt + 1} ", times=2)
        lines = await site.lines(job)
        saved = max(int(line.split()[-1]) for line in lines if f"saved {attempt} " in line)
        restored = {line.partition(f"restored {attempt + 1} ")[2] for line in lines} - {""}
        assert restored in ({f"True {[saved] * 4}"}, {f"True {[saved + 1] * 4}"})
