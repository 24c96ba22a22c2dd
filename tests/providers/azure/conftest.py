from tests.providers.azure.rig import account, azure, azure_site, paper_azure  # noqa: F401
