"""How the provider handles EC2's errors, delays and stale reads."""

import asyncio

import pytest

from jobsctl.providers.base import Condition
from jobsctl.providers.errors import (
    CapacityError,
    CredentialsError,
    OutcomeUnknownError,
    PermanentError,
    QuotaError,
)
from jobsctl.status import Status
from tests.harness import open_installation, until
from tests.providers.aws.rig import AWS, SPOT

pytestmark = pytest.mark.slow


async def test_errors_are_typed_and_a_launch_is_sent_once(paper_aws, account):
    kinds = {
        "InsufficientInstanceCapacity": CapacityError,
        "MaxSpotInstanceCountExceeded": QuotaError,
        "InternalError": OutcomeUnknownError,
        "UnauthorizedOperation": PermanentError,
        "OptInRequired": PermanentError,
        "RequestTimeout": OutcomeUnknownError,
        "RequestExpired": CredentialsError,
    }
    for code, kind in kinds.items():
        paper_aws.fail("RunInstances", code)
        with pytest.raises(kind):
            await account.launch()
    assert len(paper_aws.calls_to("RunInstances")) == len(kinds)


async def test_a_throttled_launch_waits_and_goes_through(paper_aws, account):
    paper_aws.fail("RunInstances", "RequestLimitExceeded", times=1)
    assert len(await account.launch()) == 1


async def test_a_lost_reply_is_resolved_by_the_idempotency_token(paper_aws, account):
    paper_aws.stale_reads = 5
    paper_aws.lose_reply("RunInstances")
    launch = await account.plan()
    with pytest.raises(OutcomeUnknownError):
        await account.provider.launch(launch)
    (machine,) = await account.provider.launch(launch)
    assert [instance.id for instance in paper_aws.instances] == [machine.id]


async def test_a_retry_needs_no_token_once_the_machine_is_listed(paper_aws, account):
    launch = await account.plan()
    assert await account.provider.launch(launch) == await account.provider.launch(launch)
    assert len(paper_aws.calls_to("RunInstances")) == 1


async def test_a_refusal_that_made_a_machine_removes_ours_alone(paper_aws, account, tmp_path):
    async with AWS.account(tmp_path, "theirs") as other:
        (theirs,) = await other.launch()
    paper_aws.fail("RunInstances", "InsufficientInstanceCapacity", takes_effect=True)
    with pytest.raises(CapacityError):
        await account.launch()
    assert len(paper_aws.instances) == 2
    assert [instance.id for instance in paper_aws.alive] == [theirs.id]


async def test_no_refusal_is_passed_on_while_a_machine_may_be_left(paper_aws, account):
    paper_aws.fail("RunInstances", "VcpuLimitExceeded", takes_effect=True)
    paper_aws.fail("TerminateInstances", "UnauthorizedOperation")
    with pytest.raises(OutcomeUnknownError, match="ec2:TerminateInstances"):
        await account.launch()


async def test_a_machine_that_is_not_listed_yet_is_neither_gone_nor_leaked(paper_aws, account):
    (known,) = await account.launch()
    paper_aws.stale_reads = 2
    (new,) = await account.launch()
    assert (await account.provider.inspect(new)).condition is Condition.BOOTING
    await asyncio.gather(*map(account.provider.terminate, (known, new)))
    assert not paper_aws.alive


async def test_a_machine_that_stays_unlisted_is_gone(paper_aws, account):
    paper_aws.stale_reads = 100
    (machine,) = await account.launch()
    account.skipped_seconds = 301
    assert (await account.provider.inspect(machine)).condition is Condition.GONE


async def test_a_machine_that_is_gone_needs_no_permission_to_be_terminated(paper_aws, account):
    (machine,) = await account.launch()
    paper_aws.instances[0].preempt()
    paper_aws.fail("TerminateInstances", "UnauthorizedOperation")  # as its tags go with it
    await account.provider.terminate(machine)
    assert (await account.provider.inspect(machine)).condition is Condition.GONE


async def test_a_boot_has_a_deadline(account):
    (machine,) = await account.launch()
    account.skipped_seconds = 1801
    state = await account.provider.inspect(machine)
    assert (state.condition, "boot_timeout" in state.reason) == (Condition.DOOMED, True)


async def test_another_accounts_credentials_do_not_make_machines_look_gone(
    paper_aws, account, monkeypatch
):
    (machine,) = await account.launch()
    account.skipped_seconds = 301
    monkeypatch.setenv("MOTO_ACCOUNT_ID", "999999999999")
    await account.check()
    for call in (account.provider.inspect, account.provider.terminate):
        with pytest.raises(CredentialsError, match="999999999999"):
            await call(machine)


async def test_many_machines_are_inspected_and_terminated_in_single_calls(paper_aws, account):
    machines = await account.job(num_nodes=20).launch()
    await asyncio.gather(*map(account.provider.inspect, machines))
    assert len(paper_aws.calls_to("DescribeInstances")) == 1
    await asyncio.gather(*map(account.provider.terminate, machines))
    assert (len(paper_aws.calls_to("TerminateInstances")), paper_aws.alive) == (1, [])


async def test_a_listing_follows_its_pages(paper_aws, account, monkeypatch):
    monkeypatch.setattr("jobsctl.providers.aws.instances._PAGE", 5)
    machines = await account.job(num_nodes=11).launch()
    assert await account.provider.machines("us-east-1") == machines
    assert len(paper_aws.calls_to("DescribeInstances")) == 3


async def test_queued_jobs_are_cancelled_with_no_call(paper_aws, tmp_path):
    paper_aws.full_zones |= set(paper_aws.catalog.zones)
    async with open_installation(tmp_path) as site:
        first = await site.submit("true", resources=SPOT)
        await until(lambda: "no capacity" in site.cli("show", first.id).stdout)
        file = site.write("job.yaml", {"resources": SPOT, "run": "true"})
        site.cli("submit", "-y", "-d", "--num-jobs", 999, file)
        site.cli("cancel", "-a", "-y")
        statuses = [job.status for job in await site.client.jobs(limit=1000)]
    assert statuses == [Status.CANCELLED] * 1000
    assert not paper_aws.calls_to("TerminateInstances")
    # The zones are probed once a minute, however many jobs wait for them.
    assert len(paper_aws.calls_to("RunInstances")) <= 2 * len(paper_aws.catalog.zones)


async def test_with_no_capacity_each_place_is_shown_until_the_wait_ends(paper_aws, tmp_path):
    paper_aws.full_zones |= set(paper_aws.catalog.zones)
    async with open_installation(tmp_path) as site:
        job = await site.submit("true", resources=SPOT)
        await until(lambda: "no capacity" in site.cli("show", job.id).stdout)
        shown = site.cli("show", job.id).stdout
        limited = await site.submit("true", resources=SPOT, job={"wait_for_scheduling_timeout": 1})
        assert "wait_for_scheduling_timeout" in (await site.settled(limited)).reason
    assert "next try" in shown.lower()
    for zone in paper_aws.catalog.zones:
        assert any(zone in line and "InsufficientInst" in line for line in shown.splitlines())
