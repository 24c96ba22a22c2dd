from tests.providers.kubernetes.fixtures import cluster, cluster_site  # noqa: F401
