"""A directory that never stops changing, like a training run's, loses no finished checkpoint."""

import os

import pytest

from tests.harness import until
from tests.storage.helpers import (
    ENTER,
    PYTHON,
    downloaded,
    objects,
    outcome,
    own_lines,
    preempt,
    python,
    resumed,
    stored,
    until_holds,
)

pytestmark = pytest.mark.slow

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
async def test_a_checkpoint_is_stored_whatever_goes_on_beside_it(installation, neighbour):
    script = f"""({NEIGHBOURS[neighbour]}) &
        for n in 1 2 3; do sleep 0.5; mkdir step-$n; echo $n >step-$n/model; done; sleep 600"""
    job = await installation.submit(resumed(script, "cat step-*/model"))
    await until_holds(installation, job, "step-3/model")
    await preempt(installation, job)
    assert await own_lines(installation, job) == ["1", "2", "3"]


async def test_logs_come_back_but_are_no_checkpoints(installation):
    script = """head -c 9000000 /dev/urandom >model.pt
        for n in $(seq 600); do echo $n,0.5 >>curve.csv; echo $n >>train.log; sleep 0.1; done"""
    job = await installation.submit(ENTER + script)
    await stored(job)
    (first,) = await job.checkpoints()

    async def has_later_lines():
        return "60" in (await downloaded(installation, job) / "train.log").read_text().split()

    await until(has_later_lines)
    assert [(each.number, each.at) for each in await job.checkpoints()] == [(1, first.at)]
    assert sum(path.stat().st_size for path in objects(installation)) < 9_100_000


async def test_a_job_that_only_appends_to_a_file_resumes_from_it(installation):
    script = "for n in $(seq 600); do printf '%s\\nhalf ' $n; sleep 0.1; done >results.jsonl"
    job = await installation.submit(
        resumed(script, "head -n 30 results.jsonl | wc -l; tail -c 1 *")
    )

    async def has_thirty():
        path = await downloaded(installation, job) / "results.jsonl"
        return path.exists() and "30" in path.read_text().split()

    await until(has_thirty)
    await preempt(installation, job)
    assert await own_lines(installation, job) == ["30", ""]


async def test_a_file_that_is_rewritten_all_the_time_is_stored_whole(installation):
    code = """
for step in range(1, 10**6):
    for name in ("model.pt", "optimizer.pt"):
        with open(name, "wb") as file:
            file.write(b"%08d" % step * 500_000)
    time.sleep(0.08)"""
    check = "cmp model.pt optimizer.pt && wc -c <model.pt"
    job = await installation.submit(resumed(python(installation, code), check))
    await stored(job, 2)
    await preempt(installation, job)
    assert await own_lines(installation, job) == ["4000000"]


async def test_a_model_is_kept_when_a_monitor_is_still_writing_at_the_end(installation):
    monitor = "while sleep 0.1; do date; done >monitor.log &"
    job = await installation.submit(f"{ENTER}{monitor}\nsleep 0.3; echo weights >model.pt")
    assert (await outcome(installation, job))[0] == "SUCCEEDED"
    assert sorted(os.listdir(await downloaded(installation, job))) == ["model.pt", "monitor.log"]


async def test_a_result_that_a_background_process_merely_holds_open_is_kept(installation):
    job = await installation.submit(f"{ENTER}exec 5>results.json; echo [1] >&5; sleep 600 &")
    assert (await outcome(installation, job))[0] == "SUCCEEDED"
    assert (await downloaded(installation, job) / "results.json").read_text() == "[1]\n"
