"""For any test with the marker `cluster`: import these names into it, or into its conftest."""

import os

import pytest

from tests.harness import open_installation
from tests.providers.kubernetes.cluster import VARIABLE, open_cluster


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    """A new namespace, which KUBECONFIG leads to."""
    if not os.environ.get(VARIABLE):
        pytest.skip(f"{VARIABLE} is not set")
    async with open_cluster(tmp_path) as cluster:
        monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
        yield cluster


@pytest.fixture
async def cluster_installation(cluster, tmp_path):
    """Like `installation`, but its jobs run on the cluster."""
    async with open_installation(tmp_path) as installation:
        installation.configure(cluster.config())
        yield installation
