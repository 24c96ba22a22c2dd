from tests.providers.nebius.fixtures import account, nebius_api_only  # noqa: F401
