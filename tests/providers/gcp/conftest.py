from tests.providers.gcp.fixtures import account, gcp_api_only  # noqa: F401
