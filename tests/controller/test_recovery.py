"""Losses and failures, with real processes."""

import os
import signal

import psutil
import pytest

from jobsctl import Status
from tests.harness import AWAIT_GO, is_alive, until

FIRST_WAITS = 'echo up; [ "$JOBSCTL_ATTEMPT" -gt 1 ] || sleep 600'


async def places_after_preemption(installation, **resources):
    job = await installation.submit(FIRST_WAITS, resources=resources)
    await installation.until_logged(job, "up")
    await job.preempt()
    result = await job.wait()
    assert (result.status, result.recoveries) == (Status.SUCCEEDED, 1)
    return [attempt.place for attempt in result.attempts]


async def test_the_default_strategy_leaves_the_region_that_preempted(shared):
    preferred = [{"infra": "local/west"}, {"infra": "local/east"}]
    places = await places_after_preemption(shared, ordered=preferred)
    assert [place.split("/")[1] for place in places] == ["west", "east"]


async def test_a_lone_region_is_used_again(shared):
    places = await places_after_preemption(shared, infra="local/east")
    assert sorted(places) == ["local/east/east-a", "local/east/east-b"]


async def test_failover_stays_in_its_region(shared):
    first, second = await places_after_preemption(shared, job_recovery="FAILOVER")
    assert first.split("/")[1] == second.split("/")[1]


# Each rank holds a lock for as long as it lives. Those that watch crash once a peer's is free.
RANK = """
import fcntl, os, sys, time
scratch, rank = os.environ["SCRATCH"], os.environ["SKYPILOT_NODE_RANK"]
def is_held(name):
    try:
        fcntl.flock(open(f"{scratch}/{name}", "a"), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
if os.environ["JOBSCTL_ATTEMPT"] == "2":
    sys.exit("an old rank is alive" if any(is_held(r) for r in range(4)) else 0)
fcntl.flock(own := open(f"{scratch}/{rank}", "a"), fcntl.LOCK_EX)
while not all(is_held(r) for r in range(4)):
    time.sleep(0.01)
print("up", flush=True)
while sys.argv[1] != "watch" or all(is_held(r) for r in range(4)):
    time.sleep(0.002)
sys.exit(1)
"""


@pytest.mark.parametrize(("rank", "mode"), [(2, "sleep"), (0, "sleep"), (2, "watch"), (0, "watch")])
async def test_losing_one_of_four_nodes_is_one_recovery(shared, rank, mode):
    job = await shared.submit(f'python3 -c "$RANK" {mode}', num_nodes=4, envs={"RANK": RANK})
    await shared.until_logged(job, "up", times=4)
    await job.preempt(node=rank)
    result = await job.wait()
    assert (result.status, result.recoveries, result.restarts_on_errors) == (Status.SUCCEEDED, 1, 0)
    launches = [
        e.data["launch"]["count"] async for e in shared.client.events(job.id) if "launch" in e.data
    ]
    assert launches == [4, 1]


async def test_an_old_attempts_exit_0_does_not_end_the_job(shared):
    script = f"""
        if [ "$JOBSCTL_ATTEMPT" = 2 ]; then echo second; sleep 600; fi
        trap '{AWAIT_GO}; exit 0' TERM
        echo first; sleep 600 & wait
    """
    job = await shared.submit(script, setup="echo set up")
    await shared.until_logged(job, "first")
    await job.preempt(notice=60)
    await shared.until_logged(job, "set up", times=2)
    await shared.until_job(job, lambda info: info.reason == "waiting for attempt 1 to stop")
    assert "second" not in await shared.lines(job)
    (shared.path / "go").touch()
    await shared.until_logged(job, "second")
    assert (await job.info()).status is Status.RUNNING


async def test_both_attempts_can_be_read_with_no_repeats(shared):
    job = await shared.submit(
        "seq $((JOBSCTL_ATTEMPT * 1000 - 999)) ${JOBSCTL_ATTEMPT}000; sleep 600"
    )
    await shared.until_logged(job, "1000")
    shared.cli("preempt", job.id)
    await shared.until_logged(job, "2000")
    shared.cli("cancel", "-y", job.id)
    assert shared.cli("logs", job.id, check=103).stdout.splitlines() == [
        *("--- attempt 1 ---", *map(str, range(1, 1001))),
        *("--- attempt 2 ---", *map(str, range(1001, 2001))),
    ]


async def test_a_restart_gets_a_wiped_node_and_the_same_task_id(shared):
    (shared.path / "files").mkdir()
    (shared.path / "files" / "input").write_text("original\n")
    script = (
        "echo $SKYPILOT_TASK_ID; cat input; ls ~; echo spoilt > input; mkdir -m 500 ~/junk; exit 9"
    )
    resources = {"job_recovery": {"max_restarts_on_errors": 2}}
    result, lines = await shared.run(
        script, workdir=str(shared.path / "files"), resources=resources
    )
    assert (result.status, result.restarts_on_errors) == (Status.FAILED, 2)
    assert lines == [lines[0], "original", "sky_workdir"] * 3


@pytest.mark.parametrize(
    "victims", [["jobsctl-agent"], ["jobsctl-keeper"], ["jobsctl-agent", "jobsctl-keeper"]]
)
async def test_the_jobs_processes_die_with_the_agent(shared, victims):
    script = (
        f"(setsid sleep 600 & echo $! >> $SCRATCH/pids); echo $$ >> $SCRATCH/pids; {FIRST_WAITS}"
    )
    job = await shared.submit(script)
    await shared.until_logged(job, "up")
    pids = shared.pids()
    doomed = [p for p in psutil.Process(pids[1]).parents()[:2] if p.name() in victims]
    assert len(doomed) == len(victims)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            os.kill(process.pid, number)
    result = await job.wait()
    assert (result.status, result.recoveries) == (Status.SUCCEEDED, 1)
    assert not any(map(is_alive, shared.pids()))


async def test_a_notice_signals_the_command_but_not_its_workers_and_nothing_is_published(shared):
    train = """
import os, signal, subprocess, sys, time
worker = subprocess.Popen(["sleep", "600"])
def save(*_):
    time.sleep(0.2)
    print("saved; worker alive:", worker.poll() is None, flush=True)
    worker.kill()
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("up", flush=True)
time.sleep(600)
"""
    script = '[ $JOBSCTL_ATTEMPT = 2 ] && exit; (python3 -c "$TRAIN" | tee log) && echo published'
    hooks = [{"run": "echo hook", "events": ["preemption"]}]
    job = await shared.submit(script, envs={"TRAIN": train}, config={"hooks": hooks})
    await shared.until_logged(job, "up")
    await job.preempt(notice=60)
    assert (await job.wait()).recoveries == 1
    assert await shared.lines(job) == ["up", "hook", "saved; worker alive: True"]


async def test_a_job_with_a_lead_works_on_after_its_notice(shared):
    script = f"[ $JOBSCTL_ATTEMPT = 2 ] && exit; echo up; {AWAIT_GO}; echo worked on; sleep 600"
    job = await shared.submit(script, job={"preemption_lead": 60})
    await shared.until_logged(job, "up")
    await job.preempt(notice=600)
    (shared.path / "go").touch()
    await shared.until_logged(job, "worked on")
    assert (await job.info()).recoveries == 1
    await job.cancel()
    assert (await job.wait()).status is Status.CANCELLED


async def test_a_job_that_ignores_its_notice_is_killed_when_the_time_is_up(shared):
    job = await shared.submit(f"trap '' TERM; {FIRST_WAITS}")
    await shared.until_logged(job, "up")
    await job.preempt(notice=0.3)
    assert (await job.wait()).status is Status.SUCCEEDED


async def test_a_cancel_ends_the_whole_tree_and_removes_the_node(installation):
    job = await installation.submit("(setsid sleep 600 & echo $! >> $SCRATCH/pids); sleep 600")
    await until(installation.pids)
    await job.cancel()
    assert (await job.wait()).status is Status.CANCELLED
    assert not is_alive(*installation.pids())
    assert not list((installation.home.path / "nodes").iterdir())
