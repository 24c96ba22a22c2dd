"""`controller backup` and `controller restore`."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.harness import AWAIT_GO, is_alive, until


@pytest.mark.slow
async def test_a_restored_controller_adopts_the_running_machines(installation):
    script = f"echo $$ >> $SCRATCH/pids; echo before; {AWAIT_GO}; test $KEY = hush && echo after"
    (installation.path / "code").mkdir()
    (installation.path / "code" / "main.sh").write_text(script)
    job = await installation.submit(
        ". main.sh", secrets={"KEY": "hush"}, workdir=str(installation.path / "code")
    )
    await installation.until_logged(job, "before")
    installation.cli("controller", "backup", "backup.tar.gz")
    assert (installation.path / "backup.tar.gz").stat().st_mode & 0o077 == 0
    unknown = await installation.submit(f"echo $$ >> $SCRATCH/later; {AWAIT_GO}")
    (orphan,) = await until(lambda: installation.pids("later"))
    installation.stop_controller()
    assert "in use" in installation.cli("controller", "restore", "backup.tar.gz", check=2).stderr
    for (
        path
    ) in installation.home.path.iterdir():  # all but the machines, which here are directories
        if path.name != "nodes":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    (installation.path / "cut.tar.gz").write_bytes(
        (installation.path / "backup.tar.gz").read_bytes()[:-900]
    )
    assert (
        "not a complete backup"
        in installation.cli("controller", "restore", "cut.tar.gz", check=2).stderr
    )

    installation.cli("controller", "restore", "backup.tar.gz")

    with closing(sqlite3.connect(installation.home.database)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert (await installation.submit("true")).id > unknown.id
    await until(lambda: not is_alive(orphan))
    (installation.path / "go").touch()
    info = await job.wait()
    assert (info.status, info.recoveries, len(installation.pids())) == ("SUCCEEDED", 0, 1)
    assert await installation.lines(job) == ["before", "after"]
    assert (await (await job.retry({"KEY": "hush"})).wait()).status == "SUCCEEDED"
