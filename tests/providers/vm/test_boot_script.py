"""The boot script, and the records that are stored for a VM."""

import pytest

from jobsctl.providers.vm.boot_script import tools_for
from jobsctl.providers.vm.records import Records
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


async def test_a_record_keeps_its_stored_field_names(tmp_path):
    (tmp_path / "old.json").write_text('{"access": {}, "asked_at": 7, "came_up": true}')
    records = Records(tmp_path)
    record = records.load("old")
    assert record.requested_at == 7
    await records.save("new", record)
    assert '"asked_at":7' in (tmp_path / "new.json").read_text()
