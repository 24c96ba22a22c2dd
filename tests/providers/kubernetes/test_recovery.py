"""Jobs on a real cluster, whose pods, controller and connections are taken away."""

import os
import sqlite3
from contextlib import closing

import pytest

from jobsctl.status import Status
from tests.harness import until
from tests.providers.kubernetes.cluster import GATED
from tests.providers.kubernetes.relay import relayed

pytestmark = pytest.mark.cluster

NOWHERE = {"nodeSelector": {"no": "such-node"}}
AWAIT_GO = "until [ -e /tmp/go ]; do sleep 0.1; done"
COUNT = 'i=0; until [ -e /tmp/go ]; do i=$((i + 1)); echo "line $i"; sleep 0.05; done; echo end'


async def succeeds_cleanly(installation, cluster, job, recoveries):
    info = await installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, recoveries), info
    assert info.restarts_on_errors == 0
    assert await cluster.pods() == []
    return await installation.lines(job)


async def open_gate(cluster, pod):
    await cluster.kubectl("patch", "pod", pod, "-p", '{"spec": {"schedulingGates": null}}')


def is_a_whole_count(lines):
    return lines == [*(f"line {i + 1}" for i in range(len(lines) - 1)), "end"]


@pytest.mark.parametrize("fault", ["nothing else", "controller killed", "connections cut"])
async def test_an_evicted_two_node_job_recovers(cluster_installation, cluster, fault):
    installation = cluster_installation
    (installation.path / "files").mkdir()
    (installation.path / "files" / "greeting").write_text("hello\n")
    (installation.path / "files" / "bulk").write_bytes(os.urandom(3 << 20))
    script = """
        trap 'echo saved; exit' TERM
        echo "$(cat greeting) $(wc -c <bulk)"
        [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600
    """
    async with relayed(cluster) as relay:
        job = await installation.submit(
            script, num_nodes=2, workdir=str(installation.path / "files")
        )
        await installation.until_logged(job, "hello", times=2)
        pod = await cluster.pod_of(job, rank=1)
        if fault == "controller killed":
            await installation.kill_controller()
        elif fault == "connections cut":
            relay.is_open = False
            relay.cut()
        await cluster.evict(pod)
        if fault != "nothing else":
            await cluster.kubectl("wait", "--for=delete", f"pod/{pod}")
            relay.is_open = True
        lines = await succeeds_cleanly(installation, cluster, job, recoveries=1)
    greeted = sorted((line.attempt, line.rank) for line in lines if line == f"hello {3 << 20}")
    assert greeted == [(1, 0), (1, 1), (2, 0), (2, 1)]
    if fault == "nothing else":
        assert lines.count("saved") == 2


async def test_a_pod_made_just_before_a_crash_is_adopted(cluster_installation, cluster):
    installation = cluster_installation
    async with relayed(cluster) as relay:
        relay.loses_answers_to_uploads = True
        job = await installation.submit("echo $SKYPILOT_POD_UID")
        (pod,) = await until(lambda: cluster.get("pods"))
        await installation.kill_controller()
        with closing(sqlite3.connect(installation.home.database)) as database:
            kinds = {kind for (kind,) in database.execute("SELECT kind FROM events")}
        assert "LaunchPlanned" in kinds
        assert "Launched" not in kinds
        relay.loses_answers_to_uploads = False
        lines = await succeeds_cleanly(installation, cluster, job, recoveries=0)
    assert lines == [pod["metadata"]["uid"]]


@pytest.mark.timeout(300)  # it starts seven controllers
async def test_the_controller_is_killed_in_each_status(cluster_installation, cluster):
    installation = cluster_installation
    slow_to_stop = "trap 'echo stopping; " + AWAIT_GO + "; exit' TERM; echo started; sleep 600"
    gated = cluster.config(spec=GATED)

    async def killed_when(job, status):
        await installation.until_job(job, lambda info: info.status is status)
        await installation.kill_controller()
        assert (await job.info()).status is status

    waiting = await installation.submit(
        "true",
        resources={"cpus": 0.11},
        config=cluster.config(spec=NOWHERE, provision_timeout=0),
    )
    await installation.until_job(waiting, lambda info: info.tasks[0].next_try)
    await installation.kill_controller()
    await waiting.cancel()
    await installation.kill_controller()
    assert (await installation.finalized(waiting)).status is Status.CANCELLED

    job = await installation.submit(slow_to_stop, config=gated)
    (first,) = await until(cluster.pods)
    await killed_when(job, Status.STARTING)
    await open_gate(cluster, first)
    await installation.until_logged(job, "started")
    await killed_when(job, Status.RUNNING)
    await cluster.touch(first)
    await cluster.evict(first)
    await killed_when(job, Status.RECOVERING)

    async def replacement():
        return set(await cluster.pods()) - {first}

    (second,) = await until(replacement)
    await open_gate(cluster, second)
    await installation.until_logged(job, "started", times=2)
    await job.cancel()
    await killed_when(job, Status.CANCELLING)
    await cluster.touch(second)
    await killed_when(job, Status.CANCELLED)
    assert [line.attempt for line in await installation.lines(job) if line == "started"] == [1, 2]
    assert await cluster.pods() == []


async def test_an_unreachable_pod_is_kept_and_its_log_catches_up(cluster_installation, cluster):
    installation = cluster_installation
    async with relayed(cluster) as relay:
        job = await installation.submit(COUNT)
        await installation.until_logged(job, "line 3")
        pod = await cluster.pod_of(job)
        await cluster.allow(but="pods/portforward")
        relay.cut()
        await installation.until_job(job, lambda info: "says it runs" in (info.reason or ""))
        relay.is_open = False
        relay.cut()
        info = await installation.until_job(
            job, lambda info: "cannot be asked" in (info.reason or "")
        )
        assert "is unreachable" in info.reason
        await cluster.touch(pod)
        await cluster.allow()
        relay.is_open = True
        assert is_a_whole_count(await succeeds_cleanly(installation, cluster, job, recoveries=0))


# Every rank holds a connection to each of the others, and crashes when one of them closes.
MESH = """python3 -c '
import os, select, socket, sys, time
server = socket.create_server(("", 9000))
def connect(address):
    while True:
        try:
            return socket.create_connection((address, 9000), timeout=1)
        except OSError:
            time.sleep(0.05)
peers = [connect(address) for address in os.environ["SKYPILOT_NODE_IPS"].split()]
accepted = [server.accept() for _ in peers]
print("joined")
if os.environ["JOBSCTL_ATTEMPT"] == "1":
    select.select(peers, [], [])
    sys.exit("a peer vanished")
'"""
# Prints when it starts and when it dies, which takes it a moment.
TICK = """
    echo joined $EPOCHREALTIME
    [ $JOBSCTL_ATTEMPT = 2 ] && exit
    trap 'sleep 1; echo last $EPOCHREALTIME; exit' TERM
    sleep 600
"""


def last_death_precedes_first_start(lines):
    deaths = [float(line.split()[1]) for line in lines if line.startswith("last")]
    starts = [float(line.split()[1]) for line in lines if line.attempt == 2]
    return max(deaths) < min(starts)


@pytest.mark.parametrize(
    ("rank", "script"), [(2, TICK), (0, TICK), (2, MESH)], ids=["2", "0", "mesh"]
)
async def test_losing_one_of_four_ranks_is_one_recovery(
    cluster_installation, cluster, rank, script
):
    job = await cluster_installation.submit(script, num_nodes=4)
    await cluster_installation.until_logged(job, "joined", times=4)
    await cluster.kubectl("delete", "pod", await cluster.pod_of(job, rank), "--wait=false")
    lines = await succeeds_cleanly(cluster_installation, cluster, job, recoveries=1)
    assert script is MESH or last_death_precedes_first_start(lines)


async def test_one_of_eight_pods_is_replaced(cluster_installation, cluster):
    script = (
        "echo $HOSTNAME $JOBSCTL_POD_IP $SKYPILOT_NODE_IPS; [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600"
    )
    job = await cluster_installation.submit(script, num_nodes=8, resources={"cpus": 0.01})
    await cluster_installation.until_logged(job, "jobsctl-", times=8)
    await job.preempt(node=5)
    lines = await succeeds_cleanly(cluster_installation, cluster, job, recoveries=1)
    printed = {(ln.attempt, ln.rank): ln.split() for ln in lines if ln.startswith("jobsctl-")}
    assert [rank for rank in range(8) if printed[1, rank][0] != printed[2, rank][0]] == [5]
    addresses = [printed[2, rank][1] for rank in range(8)]
    assert all(printed[2, rank][2:] == addresses for rank in range(8))


async def test_a_pod_deleted_before_it_is_ready_gives_way_to_the_next_offer(
    cluster_installation, cluster
):
    config = cluster.config(
        allowed_contexts=["main", "spare"],
        context_configs={"main": {"pod_config": {"spec": GATED}}},
    )
    job = await cluster_installation.submit("true", config=config)
    await cluster_installation.until_job(
        job, lambda info: "example.com/held" in (info.reason or "")
    )
    await cluster.kubectl("delete", "pod", await cluster.pod_of(job))
    await succeeds_cleanly(cluster_installation, cluster, job, recoveries=0)
    assert [attempt.place for attempt in (await job.info()).attempts] == ["kubernetes/spare"]


async def test_with_no_capacity_each_place_and_its_reason_is_shown(cluster_installation, cluster):
    config = cluster.config(spec=NOWHERE, allowed_contexts="all", provision_timeout=1)
    job = await cluster_installation.submit("true", config=config)
    info = await cluster_installation.until_job(job, lambda info: info.tasks[0].next_try)
    assert set(info.tasks[0].tried) == {"kubernetes/main", "kubernetes/spare"}
    shown = cluster_installation.cli("show", job.id).stdout
    assert shown.count("Unschedulable") >= 2
    assert "next try" in shown.lower()
    await job.cancel()

    limited = await cluster_installation.submit(
        "true",
        resources={"cpus": 0.2},
        job={"wait_for_scheduling_timeout": "2s"},
        config=cluster.config(spec=NOWHERE, provision_timeout=-1),
    )
    assert "wait_for_scheduling_timeout" in (await cluster_installation.finalized(limited)).reason
    await cluster_installation.finalized(job)
    assert await cluster.pods() == []


async def test_a_pod_deleted_by_force_stops_before_the_next_run(cluster_installation, cluster):
    config = cluster.config(spec={"terminationGracePeriodSeconds": 5})
    config["jobs"] = {"unreachable_timeout": "15s"}  # or the clean-up would wait for a minute
    job = await cluster_installation.submit(TICK, config=config)
    await cluster_installation.until_logged(job, "joined")
    await cluster.kubectl("delete", "pod", await cluster.pod_of(job), "--force")
    assert (await job.wait()).recoveries == 1
    assert last_death_precedes_first_start(await cluster_installation.lines(job))


async def test_a_result_is_read_from_the_pod_after_the_controller_was_away(
    cluster_installation, cluster
):
    installation = cluster_installation
    job = await installation.submit(f"{COUNT}; exit 7", resources={"autostop": 0})
    await installation.until_logged(job, "line 3")
    pod = await cluster.pod_of(job)
    await installation.kill_controller()
    await cluster.touch(pod)
    await cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Failed", f"pod/{pod}")
    (status,) = (await cluster.get("pod", pod))["status"]["containerStatuses"]
    assert status["state"]["terminated"]["exitCode"] == 7
    info = await installation.finalized(job)
    assert (info.status, info.recoveries, len(info.attempts)) == (Status.FAILED, 0, 1)
    assert "7" in info.reason
    assert is_a_whole_count(await installation.lines(job))
    assert await cluster.pods() == []


@pytest.mark.timeout(400)
async def test_a_large_checkpoint_is_stored_once_beside_a_table_that_grows(cluster_installation):
    installation = cluster_installation
    script = """cd $JOBSCTL_CHECKPOINT_DIR; head -c 1500000000 /dev/urandom >model.pt
        for n in $(seq 200); do echo $n,0.5 >>history.csv; sleep 3; done"""
    job = installation.cli_submit(installation.write("job.yaml", {"run": script}))

    async def checkpoint():
        return next((each for each in await job.checkpoints() if each.size >= 1.5e9), None)

    async def amended():
        return (await checkpoint()).size > first.size

    first = await until(checkpoint, 240)
    await until(amended, 100)
    assert (await checkpoint()).number == first.number
    assert (
        sum(p.stat().st_size for p in installation.home.bucket.rglob("*") if p.is_file()) < 1.51e9
    )
