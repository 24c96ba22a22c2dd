"""Whole jobs on EC2 instances that really boot."""

import base64

import pytest

from jobsctl.status import Status
from tests.harness import until
from tests.providers.aws.fixtures import ON_DEMAND, SPOT
from tests.providers.vm.fixtures import UNTIL_RELEASED

pytestmark = pytest.mark.hosts

UNTIL_SECOND_ATTEMPT = 'echo "attempt $JOBSCTL_ATTEMPT"; [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600'


async def test_refused_twice_then_preempted_it_ends_in_another_region(aws, ec2_installation):
    aws.full_zones |= {"us-east-1a", "us-east-1b"}
    job = await ec2_installation.submit(UNTIL_SECOND_ATTEMPT, resources=SPOT)
    await ec2_installation.until_logged(job, "attempt 1")
    aws.instances[0].preempt()
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 1)
    assert [instance.zone for instance in aws.instances] == ["us-east-1c", "us-west-2a"]
    assert len(aws.calls_to("RunInstances")) == 4
    assert not aws.alive
    assert not list((ec2_installation.home.path / "machines" / "aws").iterdir())


async def test_a_launch_that_succeeds_after_the_cancel_is_terminated(aws, ec2_installation):
    held = aws.hold_reply("RunInstances")
    job = await ec2_installation.submit("sleep 600", resources=SPOT)
    await until(held.reached.is_set)
    await job.cancel()
    assert (await job.info()).status is Status.CANCELLING
    held.clear()
    await ec2_installation.until_job(job, lambda info: info.status is Status.CANCELLED)
    assert (len(aws.instances), aws.alive) == (1, [])


async def test_a_launch_cut_off_by_a_crash_is_adopted(aws, ec2_installation):
    aws.stale_reads = 2
    held = aws.hold_reply("RunInstances")
    job = await ec2_installation.submit("echo ran", resources=SPOT)
    await until(held.reached.is_set)
    await ec2_installation.kill_controller()
    held.clear()
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 0)
    assert (len(aws.calls_to("RunInstances")), len(aws.instances), aws.alive) == (2, 1, [])


async def test_a_failing_terminate_is_shown_and_retried_across_a_restart(aws, ec2_installation):
    fault = aws.fail("TerminateInstances", "InternalError")
    job = await ec2_installation.submit("true", resources=SPOT)
    await until(lambda: "not yet removed" in ec2_installation.cli("show", job.id).stdout)
    await ec2_installation.kill_controller()
    tries = len(aws.calls_to("TerminateInstances"))
    assert "not yet removed" in ec2_installation.cli("show", job.id).stdout
    await until(lambda: len(aws.calls_to("TerminateInstances")) > tries)
    assert aws.alive
    fault.clear()
    assert (await ec2_installation.finalized(job)).status is Status.SUCCEEDED
    assert not aws.alive


async def test_a_replacement_with_the_dead_nodes_address_is_another_machine(aws, ec2_installation):
    aws.reuses_addresses = True
    job = await ec2_installation.submit(UNTIL_SECOND_ATTEMPT, resources=SPOT)
    await ec2_installation.until_logged(job, "attempt 1")
    aws.instances[0].preempt()
    info = await ec2_installation.finalized(job)
    old, new = (instance.host for instance in aws.instances)
    assert (old.public_address, old.private_address) == (new.public_address, new.private_address)
    assert (info.status, info.recoveries, aws.alive) == (Status.SUCCEEDED, 1, [])


async def test_an_unreachable_node_is_kept_and_its_log_catches_up(aws, ec2_installation):
    ec2_installation.configure({"jobs": {"unreachable_timeout": 1}})
    job = await ec2_installation.submit(UNTIL_RELEASED, resources=SPOT)
    await ec2_installation.until_logged(job, "started")
    host = aws.instances[0].host
    host.disconnect()
    await until(lambda: "is unreachable" in ec2_installation.cli("show", job.id).stdout)
    host.run("touch /tmp/go")
    await until(lambda: host.read("/var/lib/jobsctl/agent/report.json"))
    host.reconnect()
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries, len(aws.instances)) == (Status.SUCCEEDED, 0, 1)
    assert await ec2_installation.lines(job) == ["started", "finished"]


async def test_an_unreachable_node_that_fails_its_status_checks_is_replaced(aws, ec2_installation):
    ec2_installation.configure({"jobs": {"unreachable_timeout": 1}})
    job = await ec2_installation.submit(UNTIL_SECOND_ATTEMPT, resources=SPOT)
    await ec2_installation.until_logged(job, "attempt 1")
    aws.instances[0].is_impaired = True
    aws.instances[0].host.disconnect()
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries, aws.alive) == (Status.SUCCEEDED, 1, [])


async def test_one_of_eight_nodes_is_replaced_in_its_zone(aws, ec2_installation):
    script = 'echo "at $JOBSCTL_ATTEMPT:" $SKYPILOT_NODE_IPS; [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600'
    job = await ec2_installation.submit(script, resources=SPOT, num_nodes=8)
    await ec2_installation.until_logged(job, "at 1:", times=8)
    addresses = [instance.host.private_address for instance in aws.instances]
    aws.instances[3].preempt()
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries, aws.alive) == (Status.SUCCEEDED, 1, [])
    assert [call.fields["MinCount"] for call in aws.calls_to("RunInstances")] == ["8", "1"]
    assert {instance.zone for instance in aws.instances} == {"us-east-1a"}
    addresses[3] = aws.instances[8].host.private_address
    assert (await ec2_installation.lines(job)).count(f"at 2: {' '.join(addresses)}") == 8


@pytest.mark.parametrize("is_orderly", [True, False])
async def test_a_reboot_is_a_lost_attempt(aws, ec2_installation, is_orderly):
    job = await ec2_installation.submit(UNTIL_SECOND_ATTEMPT, resources=SPOT)
    await ec2_installation.until_logged(job, "attempt 1")
    host = aws.instances[0].host
    host.reboot() if is_orderly else host.reset()
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries, info.restarts_on_errors) == (Status.SUCCEEDED, 1, 0)
    assert not aws.alive


async def test_a_machine_deleted_before_it_is_ready_gives_way_to_the_next_offer(
    aws, ec2_installation
):
    aws.boots = False
    job = await ec2_installation.submit("true", resources=SPOT)
    await until(lambda: aws.calls_to("DescribeInstances") and aws.instances)
    aws.boots = True
    aws.instances[0].end("Server.InsufficientInstanceCapacity")
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 0)
    assert [instance.zone for instance in aws.instances] == ["us-east-1a", "us-east-1b"]


async def test_a_machine_that_no_controller_reaches_ends_itself(aws, ec2_installation):
    ec2_installation.configure({"aws": {"boot_timeout": 2}})
    held = aws.hold_reply("RunInstances")
    job = await ec2_installation.submit("true", resources=ON_DEMAND)
    await until(held.reached.is_set)
    await until(lambda: not aws.alive)
    assert not aws.calls_to("TerminateInstances")
    await job.cancel()
    held.clear()


async def test_the_host_key_in_user_data_serves_only_once(aws, ec2_installation):
    job = await ec2_installation.submit(
        UNTIL_RELEASED, resources=SPOT, secrets={"TOKEN": "a-marker"}
    )
    await ec2_installation.until_logged(job, "started")
    (instance,) = aws.instances
    assert b"a-marker" not in base64.b64decode(instance.request["UserData"])
    instance.host.run("mkdir /keys; mv /etc/ssh/ssh_host_ed25519_key* /keys")
    ec2_installation.stop_controller()
    await until(lambda: "is unreachable" in ec2_installation.cli("show", job.id).stdout)
    instance.host.run("mv /keys/* /etc/ssh; touch /tmp/go")
    assert (await ec2_installation.finalized(job)).status is Status.SUCCEEDED


@pytest.mark.parametrize(("down", "state"), [(True, "running"), (False, "stopped")])
async def test_a_result_stored_nowhere_is_read_from_the_disk(aws, ec2_installation, down, state):
    resources = ON_DEMAND | {"autostop": {"idle_minutes": 10, "down": down}}
    job = await ec2_installation.submit(UNTIL_RELEASED, resources=resources)
    await ec2_installation.until_logged(job, "started")
    ec2_installation.stop_controller()
    (instance,) = aws.instances
    instance.host.run("touch /tmp/go")
    await until(lambda: instance.host.read("/var/lib/jobsctl/agent/report.json"))
    instance.host.run("cd /var/lib/jobsctl/agent; touch unreported; kill -9 $(cat agent.pid)")
    await until(lambda: instance.host.read("/var/lib/jobsctl/state") == "ended\n")
    await until(lambda: instance.state == state)
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries, aws.alive) == (Status.SUCCEEDED, 0, [])
    assert await ec2_installation.lines(job) == ["started", "finished"]


async def test_a_job_that_ends_with_the_controller_away_is_not_run_again(aws, ec2_installation):
    resources = SPOT | {"autostop": {"idle_minutes": 0, "down": True}}
    job = await ec2_installation.submit(UNTIL_RELEASED, resources=resources)
    await ec2_installation.until_logged(job, "started")
    ec2_installation.stop_controller()
    aws.instances[0].host.run("touch /tmp/go")
    await until(lambda: not aws.alive)
    info = await ec2_installation.finalized(job)
    assert (info.status, info.recoveries, len(aws.instances)) == (Status.SUCCEEDED, 0, 1)
    assert await ec2_installation.lines(job) == ["started", "finished"]
