"""Which host, and which share of it, each node gets."""

import pytest

from jobsctl.providers.common.capacity import Capacity
from jobsctl.providers.common.gpus import Device
from jobsctl.providers.errors import CapacityError
from jobsctl.providers.ssh.allocation import allocate
from jobsctl.providers.ssh.host import HostInfo
from jobsctl.providers.ssh.node_pools import Login
from jobsctl.spec import JobSpec

INFO = HostInfo(Capacity(8, 32, (Device("NVIDIA L4", 22),) * 2), "/home/alice", "", "", False)
HOSTS = {Login("down"): "no answer", Login("a"): INFO, Login("b"): INFO}


def allocations(count=1, taken=(), file_mounts=None, **resources):
    (task,) = JobSpec(run="true", resources=resources, file_mounts=file_mounts).tasks
    return allocate(task, task.candidates[0], count, HOSTS, taken)


def places(allocations):
    return [(each.login.host, *each.share.gpus) for each in allocations]


def test_one_jobs_nodes_are_spread_out():
    assert places(allocations(3, accelerators="L4")) == [("a", 0), ("b", 0), ("a", 1)]


def test_gpus_are_packed_and_other_jobs_go_where_there_are_fewest():
    first = allocations(accelerators="L4")
    assert places(allocations(taken=first, accelerators="L4")) == [("a", 1)]
    assert places(allocations(taken=first)) == [("b",)]


def test_a_refusal_gives_each_hosts_reason():
    reason = "only 2 of 3 nodes fit; down: no answer; a: the job needs 6 CPUs, and it has 8 CPUs"
    with pytest.raises(CapacityError, match=reason):
        allocations(3, cpus=6)


@pytest.mark.parametrize(("path", "reason"), [("/data", "namespace"), ("/home", "would hide")])
def test_a_mount_that_a_host_cannot_keep_private_is_refused(path, reason):
    with pytest.raises(CapacityError, match=reason):
        allocations(file_mounts={path: "s3://bucket"})
