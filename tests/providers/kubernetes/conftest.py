from tests.providers.kubernetes.fixtures import cluster, cluster_installation  # noqa: F401
