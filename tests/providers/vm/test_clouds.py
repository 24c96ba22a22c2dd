"""What holds on every cloud of VMs."""

import sys

import pytest

from jobsctl.providers.contract import MachineContract
from jobsctl.providers.errors import OutcomeUnknownError, PermanentError
from jobsctl.providers.job_contract import JobContract
from jobsctl.status import Status
from tests.harness import until
from tests.providers.aws.rig import AWS
from tests.providers.azure.rig import AZURE
from tests.providers.gcp.rig import GCP
from tests.providers.nebius.rig import NEBIUS
from tests.providers.vm.rig import UNTIL_TOLD


@pytest.fixture(params=[AWS, AZURE, GCP, NEBIUS], ids=lambda rig: rig.cloud)
def rig(request):
    return request.param


@pytest.fixture
def fake(rig):
    with rig.booting() as fake:
        yield fake


@pytest.fixture
async def site(rig, fake, tmp_path):
    async with rig.site(tmp_path) as site:
        yield site


@pytest.fixture
def paper(rig):
    with rig.serving() as fake:
        yield fake


@pytest.fixture
async def account(rig, paper, tmp_path):
    async with rig.account(tmp_path) as account:
        yield account


@pytest.mark.hosts
class TestContract(MachineContract):
    jobs = JobContract.jobs
    test_a_preempted_job_recovers = JobContract.test_a_preempted_job_recovers

    @pytest.fixture
    def job_fields(self, rig, fake):
        self.cloud = rig.cloud
        return {"resources": rig.spot, "config": rig.config}


@pytest.mark.hosts
@pytest.mark.parametrize("rig", [AWS], ids=["aws"])
class TestJobs(JobContract):
    """One cloud stands for all: what a script sees comes from the boot that they share."""

    @pytest.fixture
    def job_fields(self, rig, fake):
        return {"resources": rig.spot, "config": rig.config}


@pytest.mark.hosts
async def test_a_warned_job_saves_while_its_replacement_starts_in_another_region(rig, fake, site):
    script = f"""
        cat $JOBSCTL_CHECKPOINT_DIR/step && exit
        trap 'echo step 7 >$JOBSCTL_CHECKPOINT_DIR/step; {UNTIL_TOLD}; exit' TERM
        echo training; sleep 600"""
    job = await site.submit(script, resources=rig.spot)
    await site.until_logged(job, "training")
    fake.instances[0].give_notice()
    await site.until_logged(job, "started")
    await until(lambda: len(fake.alive) == 2)
    fake.instances[0].host.run("touch /tmp/go")
    info = await site.settled(job)
    assert (info.status, info.recoveries, fake.alive) == (Status.SUCCEEDED, 1, [])
    assert len({attempt.place.split("/")[1] for attempt in info.attempts}) == 2
    assert (await site.lines(job))[-1] == "step 7"


@pytest.mark.hosts
async def test_c6_a_vm_stops_its_own_bill_and_its_job_is_not_run_again(rig, fake, site):
    job = await site.submit(UNTIL_TOLD, resources=rig.spot | {"use_spot": False, "autostop": 0})
    await site.until_logged(job, "started")
    await site.kill_controller()
    (vm,) = fake.instances
    vm.host.run("touch /tmp/go")
    await until(lambda: vm.is_stopped)
    info = await site.settled(job)
    assert (info.status, info.recoveries, fake.alive) == (Status.SUCCEEDED, 0, [])
    assert await site.lines(job) == ["started", "finished"]


@pytest.mark.slow
async def test_only_a_vm_whose_disk_would_go_with_it_stays_up_for_an_unstored_result(rig, account):
    launch = await account.job(rig.spot | {"use_spot": False}).plan()
    assert ('"KEEPS_DISK":"True"' in launch.request) == (rig in (GCP, NEBIUS))


@pytest.mark.slow
async def test_our_own_labels_cannot_be_forged(rig, account):
    for job in (
        {"resources": rig.spot | {"labels": {"jobsctl-launch": "x"}}},
        {"labels": {"Jobsctl-A": "x"}},
    ):
        with pytest.raises(PermanentError, match="is reserved"):
            await account.job(**job).offers()


@pytest.mark.slow
async def test_a_repeat_that_cannot_look_is_no_refusal(account, monkeypatch):
    async def refuse():
        raise PermanentError("who are you?")

    await account.provider.launch(launch := await account.plan())
    monkeypatch.setattr(account.provider.fleet, "account", refuse)
    with pytest.raises(OutcomeUnknownError, match="who are you"):
        await account.provider.launch(launch)


@pytest.mark.parametrize(
    ("rig", "sdk"),
    [(AZURE, "azure.identity.aio"), (GCP, "gcloud.aio.auth"), (NEBIUS, "nebius.sdk")],
)
async def test_a_missing_extra_gives_the_command_that_installs_it(rig, sdk, account, monkeypatch):
    monkeypatch.setitem(sys.modules, sdk, None)
    (finding,) = await account.check()
    assert not finding.works and f"pip install '.[{rig.cloud}]'" in finding.message
