"""Whole jobs on VMs that really boot."""

import pytest

from jobsctl.status import Status
from tests.harness import until
from tests.providers.azure.fixtures import SPOT
from tests.providers.vm.fixtures import UNTIL_RELEASED
from tests.storage.conftest import azurite  # noqa: F401
from tests.storage.servers import AZURE_ACCOUNT

pytestmark = pytest.mark.hosts


async def test_refused_then_warned_and_evicted_it_recovers(azure, azure_installation):
    azure.catalog.regions["westus3"] = 1.5
    azure.full_regions.add("eastus")
    script = "trap 'echo saving; exit' TERM; echo attempt; [ -e /second ] || sleep 600"
    job = await azure_installation.submit(script, resources=SPOT)
    await azure_installation.until_logged(job, "attempt")
    azure.image_files["/second"] = ""
    azure.instances[1].give_notice(kind="Freeze")
    azure.instances[1].give_notice()
    await azure_installation.until_logged(job, "saving")
    azure.instances[1].preempt()
    info = await azure_installation.finalized(job)
    assert (info.status, info.recoveries, azure.alive) == (Status.SUCCEEDED, 1, [])
    assert [vm.region for vm in azure.instances] == ["eastus", "westus2", "westus3"]
    history = azure_installation.cli("events", job.id).stdout
    assert "AllocationFailed" in history and "Preempt" in history and "Freeze" not in history


async def test_a_vm_leaves_its_result_in_the_private_container_and_deletes_itself(
    azurite,  # noqa: F811
    azure,
    azure_installation,
):
    azure.components[azurite.port] = azurite.port
    azure_installation.configure({"azure": {"storage_account": AZURE_ACCOUNT}})
    resources = SPOT | {"autostop": {"idle_minutes": 0, "down": True}}
    job = await azure_installation.submit(UNTIL_RELEASED, resources=resources)
    await azure_installation.until_logged(job, "started")
    azure_installation.stop_controller()
    azure.instances[0].host.run("touch /tmp/go")
    await until(lambda: not azure.alive)
    info = await azure_installation.finalized(job)
    assert (info.status, info.recoveries, len(azure.instances)) == (Status.SUCCEEDED, 0, 1)
    assert await azure_installation.lines(job) == ["started", "finished"]
