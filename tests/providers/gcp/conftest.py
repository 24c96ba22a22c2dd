from tests.providers.gcp.rig import account, paper_gcp  # noqa: F401
