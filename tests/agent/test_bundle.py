"""The one file that a node gets."""

import subprocess
import sys

from jobsctl.providers.bundle import agent_zip
from jobsctl.providers.kubernetes.manifest import packed_agent

LONGEST_VARIABLE = 128 * 1024  # of a process on Linux


def test_the_agent_fits_in_a_pods_variable():
    assert len(packed_agent()) < LONGEST_VARIABLE


def test_a_compiled_agent_is_not_compiled_again(tmp_path):
    (tmp_path / "agent.zip").write_bytes(agent_zip(compiled=True))
    code = "import jobsctl.agent.main as main; print(main.__file__)"
    command = [sys.executable, "-S", "-c", code]
    where = subprocess.check_output(
        command, cwd=tmp_path, env={"PYTHONPATH": tmp_path / "agent.zip"}, text=True
    )
    assert where.endswith("main.pyc\n")
