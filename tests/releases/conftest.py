import tarfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ENTRY_POINTS = """
[jobsctl.providers]
local = jobsctl.providers.local:LocalProvider
[jobsctl.recovery]
EAGER_NEXT_REGION = jobsctl.recovery.eager_next_region:EagerNextRegion
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The package, docs and examples of version 0.1.0, from `git archive d2abc19`."""
    directory = tmp_path_factory.mktemp("release")
    for archive in HERE.glob("0.1.0*.tar.xz"):
        with tarfile.open(archive) as files:
            files.extractall(directory, filter="data")
    # On the path, this hides the installed version's entry points, which name other modules.
    (metadata := directory / "jobsctl-0.1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: jobsctl\nVersion: 0.1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    return directory


@pytest.fixture
def released(installation, release):
    """Runs the released version of the command."""
    environment = {"PYTHONPATH": str(release)}
    return lambda *arguments: installation.cli(*arguments, env=environment, check=None).stdout
