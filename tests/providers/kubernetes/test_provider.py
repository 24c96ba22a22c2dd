"""The provider by itself, on a real cluster: its watch, its credentials, and its proofs."""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from jobsctl import JobSpec
from jobsctl.providers.base import Condition
from jobsctl.providers.contract import ProviderHarness
from jobsctl.providers.errors import CredentialsError, OutcomeUnknownError
from jobsctl.providers.kubernetes import api, informer, pod_status
from tests.harness import until
from tests.providers.kubernetes.cluster import GATED, documented_roles
from tests.providers.kubernetes.relay import relayed

pytestmark = pytest.mark.cluster


def harness_for(config, directory):
    return ProviderHarness("kubernetes", JobSpec(run="true", config=config).tasks[0], directory)


async def launched(bench):
    provider = await bench.provider()
    (machine,) = await bench.launch(provider, await bench.plan(provider))
    return provider, machine


async def is_notified_of_deletion(bench, cluster, machine):
    """Nothing calls the provider meanwhile, so only its watch can tell."""
    bench.changes.clear()
    await cluster.kubectl("delete", "pod", machine.name)
    await until(lambda: machine.name in bench.changes, seconds=30)


async def test_the_watch_survives_a_silent_stream(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(informer, "WATCH_SECONDS", 1)
    monkeypatch.setattr(api, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(api, "CALL_SECONDS", 2)
    async with (
        relayed(cluster) as relay,
        harness_for(cluster.config(spec=GATED), tmp_path) as bench,
    ):
        provider, machine = await launched(bench)
        await until(lambda: provider._namespace(machine).informer._is_synced)
        relay.mute()
        await is_notified_of_deletion(bench, cluster, machine)
        relay.cut()


async def path_of_a_new_kind(cluster):
    """Its history begins now. That of a young cluster's pods may reach back to version 1."""
    group = f"{cluster.namespace}.example"
    schema = {"openAPIV3Schema": {"type": "object"}}
    kind = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"things.{group}", **cluster.owner},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    role = documented_roles()[0]
    role["rules"].append({"apiGroups": [group], "resources": ["things"], "verbs": ["watch"]})
    await cluster.create(kind, role)
    return f"/apis/{group}/v1/namespaces/{cluster.namespace}/things"


async def test_the_watch_lists_again_when_its_version_is_too_old(cluster, tmp_path, monkeypatch):
    real_watch, errors = api.Api.watch, []
    too_old = (await path_of_a_new_kind(cluster), "1")

    async def watch(self, path, version, *rest, **query):
        start = (path, version) if 410 in errors else too_old
        try:
            async for change in real_watch(self, *start, *rest, **query):
                yield change
        except api.ApiError as error:
            errors.append(error.code)
            raise

    monkeypatch.setattr(api.Api, "watch", watch)
    async with harness_for(cluster.config(spec=GATED), tmp_path) as bench:
        _, machine = await launched(bench)
        await until(lambda: 410 in errors, seconds=30)
        await is_notified_of_deletion(bench, cluster, machine)


async def test_a_plug_in_is_run_again_when_its_token_expires_or_is_rejected(cluster, tmp_path):
    token, runs = cluster.user["token"], tmp_path / "runs"
    version = "client.authentication.k8s.io/v1"

    def set_status(**status):
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        (tmp_path / "credential").write_text(json.dumps(credential))

    script = (
        f"open({str(runs)!r}, 'a').write('.'); print(open({str(tmp_path / 'credential')!r}).read())"
    )
    cluster.user = {
        "exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}
    }
    cluster.write_kubeconfig()
    client = api.Api("main", tmp_path)
    pods = f"/api/v1/namespaces/{cluster.namespace}/pods"
    try:
        set_status(token="revoked")
        with pytest.raises(CredentialsError):
            await client.items(pods)
        set_status(token=token, expirationTimestamp=f"{datetime.now(UTC):%FT%TZ}")
        assert (await client.items(pods))[0] == []
        set_status(token=token)
        before = runs.read_text()

        async def has_run_again():
            await client.items(pods)
            return runs.read_text() != before

        await until(has_run_again)
        await client.items(pods)
        assert runs.read_text() == before + "."
    finally:
        await client.close()


async def test_a_tasks_own_namespace_is_listed_after_a_restart(cluster, tmp_path):
    config = cluster.config(spec=GATED, namespace=cluster.namespace)
    cluster.write_kubeconfig(namespace="elsewhere")
    async with harness_for(config, tmp_path) as bench:
        provider, machine = await launched(bench)
        async with harness_for({}, tmp_path) as unconfigured:
            restarted = await unconfigured.provider(provider.context.installation)
            assert await restarted.machines("main") == [machine]


@pytest.mark.parametrize("proof", ["node deleted", "time is up"])
async def test_a_pod_on_a_dead_node_is_not_gone_without_proof(
    cluster, tmp_path, monkeypatch, proof
):
    monkeypatch.setattr(pod_status, "_KILL_SECONDS", 0)
    monkeypatch.setattr(pod_status, "_HEARTBEAT_SECONDS", 0)
    node = await cluster.add_node()
    config = cluster.config(spec={"nodeName": node, "terminationGracePeriodSeconds": 1})
    config["jobs"] = {"unreachable_timeout": "1h" if proof == "node deleted" else "5s"}
    async with harness_for(config, tmp_path) as bench:
        provider = await bench.provider()
        (machine,) = await provider.launch(await bench.plan(provider))
        await provider.close()
        if proof == "node deleted":
            await cluster.kubectl("delete", "pod", machine.name, "--force")
        provider = await bench.provider(provider.context.installation)
        with pytest.raises(OutcomeUnknownError, match=f"the node {node} has not confirmed"):
            await provider.terminate(machine)
        assert (await provider.inspect(machine)).condition is Condition.DOOMED

        if proof == "node deleted":
            await cluster.kubectl("delete", "node", node)
            assert (await provider.inspect(machine)).condition is Condition.GONE

        async def is_terminated():
            with suppress(OutcomeUnknownError):
                await provider.terminate(machine)
                return True

        await until(is_terminated)
        assert await cluster.pods() == []
