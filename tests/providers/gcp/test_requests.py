"""What a job's keys become in the request for a VM."""

import pytest

from jobsctl.providers.errors import PermanentError
from tests.providers.gcp.discovery import SpecError, specification
from tests.providers.gcp.fixtures import ON_DEMAND


def rules_of(gcp, vm):
    tags = vm.request["tags"]["items"]
    return [rule for rule in gcp.firewalls.values() if rule["targetTags"][0] in tags]


async def test_by_default_a_spot_vm_leaves_nothing_and_has_no_identity(gcp_api_only, account):
    await account.launch()
    (vm,) = gcp_api_only.instances
    (disk,) = vm.request["disks"]
    assert vm.request["scheduling"] == {
        "provisioningModel": "SPOT",
        "preemptionNoticeDuration": {"seconds": "120"},
        "instanceTerminationAction": "DELETE",
        "automaticRestart": False,
        "onHostMaintenance": "TERMINATE",
    }
    assert disk["autoDelete"] and "serviceAccounts" not in vm.request
    assert disk["initializeParams"]["sourceImage"].endswith("/ubuntu-2404-lts-amd64-v1")
    ssh, nodes = rules_of(gcp_api_only, vm)
    assert ssh["allowed"] == [{"IPProtocol": "tcp", "ports": ["22"]}]
    assert (nodes["sourceTags"], nodes.get("sourceRanges")) == (nodes["targetTags"], None)


async def test_resources_and_settings_reach_the_vm(gcp_api_only, account):
    gcp_api_only.subnets |= {"a": "research", "b": "research"}
    await account.job(
        {"infra": "gcp", "accelerators": "T4:2", "disk_size": 99, "disk_tier": "high"}
        | {"ports": ["8080", "9000-9010"], "labels": {"team": "vision"}},
        vpc_name="research",
        subnet_names=["b"],
        enable_gvnic=True,
        use_internal_ips=True,
        force_enable_external_ips=True,
        remote_identity="trainer",
    ).launch()
    (vm,) = gcp_api_only.instances
    (interface,), (gpus,) = vm.request["networkInterfaces"], vm.request["guestAccelerators"]
    disk = vm.request["disks"][0]["initializeParams"]
    assert gpus["acceleratorType"].endswith("/nvidia-tesla-t4") and gpus["acceleratorCount"] == 2
    assert disk["diskType"].endswith("/pd-ssd") and disk["diskSizeGb"] == "99"
    assert "nvidia" in disk["sourceImage"]
    assert vm.request["labels"]["team"] == disk["labels"]["team"] == "vision"
    assert interface["subnetwork"].endswith("/subnetworks/b")
    assert interface["nicType"] == "GVNIC" and interface["accessConfigs"]
    (account,) = vm.request["serviceAccounts"]
    assert account["email"] == "trainer@test-project.iam.gserviceaccount.com"
    ssh, _, ports = rules_of(gcp_api_only, vm)
    assert "0.0.0.0/0" not in ssh["sourceRanges"] and ssh["network"].endswith("/research")
    assert ports["allowed"][0]["ports"] == ["8080", "9000-9010"]


async def test_a_new_series_in_a_shared_vpc_without_a_public_address(gcp_api_only, account):
    resources = {"infra": "gcp", "instance_type": "n4-standard-2", "disk_tier": "best"}
    await account.job(resources, vpc_name="host-project/default", use_internal_ips=True).launch()
    (vm,) = gcp_api_only.instances
    subnet = "projects/host-project/regions/europe-west4/subnetworks/default"
    assert vm.request["networkInterfaces"] == [{"subnetwork": subnet}]
    disk = vm.request["disks"][0]["initializeParams"]
    assert disk["diskType"].endswith("/hyperdisk-balanced") and disk["provisionedIops"] == "16000"
    assert not gcp_api_only.firewalls


async def test_what_the_project_lacks_is_refused_before_any_vm(gcp_api_only, account):
    for resources, settings, why in [
        ({"disk_size": 5}, {}, "the image takes 10 GB"),
        ({"image_id": "projects/mine/global/images/missing"}, {}, "notFound"),
        ({}, {"vpc_name": "other"}, "no subnet in the VPC other"),
        ({}, {"vpc_name": "../.."}, "not NAME or PROJECT/NAME"),
        ({"ports": 80}, {"vpc_name": "host-project/default"}, "Shared VPC"),
    ]:
        with pytest.raises(PermanentError, match=why):
            await account.job(ON_DEMAND | resources, **settings).launch()
    assert not gcp_api_only.instances


@pytest.mark.parametrize(
    "body",
    [
        {"nmae": "a"},
        {"name": "Upper"},
        {"status": "RUNNING"},
        {"scheduling": {"provisioningModel": "CHEAP"}},
        {"disks": [{"initializeParams": {"diskSizeGb": 10}}]},
    ],
)
def test_the_fake_refuses_what_the_discovery_document_does(body):
    spec = specification("compute")
    method, values = spec.route("POST", "compute/v1/projects/test-project/zones/z/instances")
    spec.check_request(method, values, {}, {"name": "a"})
    with pytest.raises(SpecError):
        spec.check_request(method, values, {}, body)
