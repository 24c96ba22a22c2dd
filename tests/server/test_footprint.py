"""The libraries that an idle controller has imported."""

import re


async def test_a_controller_loads_no_library_before_it_needs_it(site):
    site.cli("controller", "start", env={"PYTHONPROFILEIMPORTTIME": "1"})
    site.cli("check", "local")
    loaded = set(re.findall(r"\| +(\w+)$", site.home.controller_log.read_text(), re.MULTILINE))
    assert "aiohttp" in loaded
    assert not loaded & {"cryptography", "obstore", "prometheus_client", "rich", "botocore"}
