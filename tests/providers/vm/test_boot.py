import pytest

from jobsctl.providers.vm.boot import tools_for
from jobsctl.spec import JobSpec


@pytest.mark.parametrize(
    ("fields", "tools"),
    [
        ({"run": "echo pipeline  # with conda"}, ""),
        ({"setup": "conda create -n a && uv pip install x"}, "pip conda uv"),
        ({"run": "bash train.sh"}, "sudo git pip"),
        ({"run": "python3 -c 1", "file_mounts": {"/data": "s3://data"}}, "rclone"),
        ({"config": {"provision": {"install_conda": True}}}, "conda"),
    ],
)
def test_only_what_a_task_uses_is_installed(fields, tools):
    assert tools_for(JobSpec(**fields).tasks[0]) == tools.split()
