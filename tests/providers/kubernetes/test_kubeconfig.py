"""Which context a job goes to. The only server named is a closed port on loopback."""

import os

import pytest
import yaml

from jobsctl import JobSpec
from jobsctl.providers.contract import ProviderHarness
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.kubernetes.kubeconfig import read_kubeconfig


def write(path, current, names, namespace=None):
    contexts = [{"name": n, "context": {"cluster": "c", "namespace": namespace}} for n in names]
    clusters = [{"name": "c", "cluster": {"server": "http://127.0.0.1:9"}}]
    content = {"current-context": current, "contexts": contexts, "clusters": clusters}
    path.write_text(yaml.safe_dump(content))


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return tmp_path / "kubeconfig"


def harness_for(directory, **fields):
    return ProviderHarness("kubernetes", JobSpec(run="true", **fields).tasks[0], directory)


def test_the_first_file_wins(tmp_path, monkeypatch):
    paths = [tmp_path / name for name in ("missing", "empty", "first", "second")]
    paths[1].touch()
    write(paths[2], "a", ["a"], "mine")
    write(paths[3], "b", ["a", "b"])
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    merged = read_kubeconfig()
    assert (merged.current, merged.namespaces) == ("a", {"a": "mine", "b": "default"})


async def test_only_check_follows_a_change_of_the_current_context(kubeconfig, tmp_path):
    async with harness_for(tmp_path) as bench:
        provider = await bench.provider()
        for current in ("test", "production"):
            write(kubeconfig, current, ["test", "production"])
            with pytest.raises(PermanentError, match=r"^test: cannot reach 127\.0\.0\.1:9"):
                await bench.plan(provider)
        (finding,) = await provider.check(bench.task.config)
        assert finding.message.startswith("production: cannot reach")


async def test_a_context_that_is_not_allowed_is_refused(kubeconfig, tmp_path):
    write(kubeconfig, "a", ["a", "b"])
    config = {"kubernetes": {"allowed_contexts": ["a"]}}
    async with harness_for(tmp_path, resources={"infra": "k8s/b"}, config=config) as bench:
        with pytest.raises(PermanentError, match="b is not in"):
            await bench.plan(await bench.provider())


async def test_a_broken_file_is_named_but_not_quoted(kubeconfig, tmp_path):
    kubeconfig.write_text("users: [{token: hidden")
    async with harness_for(tmp_path) as bench:
        (finding,) = await (await bench.provider()).check(bench.task.config)
    assert finding.message == f"{kubeconfig} is not a valid kubeconfig"


@pytest.mark.parametrize(
    ("identity", "reaches"),
    [("trainer", True), ({"a*": "trainer"}, True), ({"b": "trainer"}, False), ("NONE", False)],
)
async def test_only_a_named_service_account_may_reach_buckets(
    kubeconfig, tmp_path, identity, reaches
):
    write(kubeconfig, "a", ["a", "b"])
    async with harness_for(tmp_path, config={"kubernetes": {"remote_identity": identity}}) as bench:
        assert (await bench.provider()).identity_reaches(bench.task, "s3://bucket") is reaches
