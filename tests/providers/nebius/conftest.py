from tests.providers.nebius.rig import account, paper_nebius  # noqa: F401
