from tests.providers.azure.fixtures import account, azure, azure_api_only, azure_installation  # noqa: F401
