"""The libraries that an idle controller has imported."""

import re


async def test_a_controller_loads_no_library_before_it_needs_it(installation):
    installation.cli("controller", "start", env={"PYTHONPROFILEIMPORTTIME": "1"})
    installation.cli("check", "local")
    loaded = set(
        re.findall(r"\| +(\w+)$", installation.home.controller_log.read_text(), re.MULTILINE)
    )
    assert "aiohttp" in loaded
    assert not loaded & {"cryptography", "obstore", "prometheus_client", "rich", "botocore"}
