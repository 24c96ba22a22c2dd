"""deploy/kubernetes.yaml, on the test cluster."""

import socket
import sysconfig
from contextlib import closing

import pytest
import yaml

import jobsctl
from jobsctl.client.login import Login, store_login
from jobsctl.home import Home
from tests.harness import REPOSITORY, Installation, until
from tests.providers.kubernetes.cluster import IMAGE, documented_roles
from tests.providers.kubernetes.fixtures import cluster  # noqa: F401
from tests.providers.vm.relay import Relay

MANIFEST = (REPOSITORY / "deploy" / "kubernetes.yaml").read_text()


def test_the_manifest_grants_the_documented_permissions():
    granted = [each["rules"] for each in yaml.safe_load_all(MANIFEST) if "rules" in each]
    assert granted == [role["rules"] for role in documented_roles()]


def manifest_for(cluster, directory):  # noqa: F811
    """With a volume, and with this checkout in a plain Python image in place of jobsctl's own."""
    text = MANIFEST.replace("jobsctl-system", cluster.namespace)
    objects = list(yaml.safe_load_all(text.replace("jobsctl-jobs", f"{cluster.namespace}-jobs")))
    for each in objects:
        if each["kind"].startswith("Cluster") or each["metadata"]["name"].endswith("-jobs"):
            each["metadata"] |= cluster.owner
        if each["kind"] == "ClusterRoleBinding":
            each["metadata"]["name"] += "-controller"

    (directory / "data").mkdir()
    (directory / "data").chmod(0o777)
    (command := directory / "jobsctl").write_text('#!/bin/sh\nexec python3 -m jobsctl "$@"\n')
    command.chmod(0o755)
    pod = objects[-1]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    container["image"] = IMAGE
    container["env"] += [
        {"name": "PYTHONPATH", "value": "/source:/packages"},
        {"name": "USER", "value": "jobsctl"},
    ]
    mounts = {
        "/source/jobsctl": REPOSITORY / "jobsctl",
        "/packages": sysconfig.get_path("purelib"),
        "/usr/local/bin/jobsctl": command,
    }
    for number, (inside, outside) in enumerate(mounts.items()):
        pod["volumes"].append({"name": f"m{number}", "hostPath": {"path": str(outside)}})
        container["volumeMounts"].append(
            {"name": f"m{number}", "mountPath": inside, "readOnly": True}
        )
    volume = {
        "capacity": {"storage": "50Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(directory / "data")},
        "claimRef": {"name": "controller", "namespace": cluster.namespace},
    }
    metadata = {"name": cluster.namespace, **cluster.owner}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume},
        *objects,
    ]


@pytest.mark.cluster
@pytest.mark.timeout(300)
async def test_the_controllers_pod_is_deleted_mid_job(cluster, tmp_path):  # noqa: F811
    manifest = {"apiVersion": "v1", "kind": "List", "items": manifest_for(cluster, tmp_path)}
    await cluster.kubectl("apply", "--namespace=", "-f", "-", body=manifest)
    address = [None]

    async def until_ready():
        async def ready_address():
            for pod in await cluster.get("pods"):
                if any(each["ready"] for each in pod["status"].get("containerStatuses", ())):
                    return pod["status"]["podIP"]
            return None

        address[0] = await until(ready_address, 120)

    async def inside(*arguments):
        return await cluster.kubectl("exec", "controller-0", "--", "jobsctl", *arguments)

    await until_ready()
    token = (await inside("token", "create", "alice")).strip()
    fingerprint = yaml.safe_load(await inside("controller", "status", "-o", "json"))["fingerprint"]
    # The test cluster routes no Service, so a relay stands in for it.
    listener = socket.create_server(("127.0.0.1", 0))
    with closing(Relay(listener, lambda: socket.create_connection((address[0], 8443)))):
        home = Home(tmp_path / "laptop")
        store_login(
            home, Login(f"https://127.0.0.1:{listener.getsockname()[1]}", token, fingerprint)
        )
        async with jobsctl.connect(home.path) as client:
            alice = Installation(tmp_path, client)
            script = "echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after"
            job = await alice.submit(script, resources={"image_id": f"docker:{IMAGE}"})
            lines = job.logs()
            assert await anext(lines) == "before"
            pod = await cluster.pod_of(job)

            await cluster.kubectl("delete", "pod", "controller-0")
            await until_ready()
            await cluster.kubectl(
                "-n", f"{cluster.namespace}-jobs", "exec", pod, "--", "touch", "/tmp/go"
            )

            assert [line async for line in lines] == ["after"]
            info = await alice.finalized(job)
            assert (info.status, info.user, len(info.attempts)) == ("SUCCEEDED", "alice", 1)
            assert not await cluster.get("pods", "-n", f"{cluster.namespace}-jobs")
