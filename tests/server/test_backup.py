"""`controller backup` and `controller restore`."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.harness import AWAIT_GO, is_alive, until


@pytest.mark.slow
async def test_a_restored_controller_adopts_the_running_machines(site):
    script = f"echo $$ >> $SCRATCH/pids; echo before; {AWAIT_GO}; test $KEY = hush && echo after"
    (site.path / "code").mkdir()
    (site.path / "code" / "main.sh").write_text(script)
    job = await site.submit(". main.sh", secrets={"KEY": "hush"}, workdir=str(site.path / "code"))
    await site.until_logged(job, "before")
    site.cli("controller", "backup", "backup.tar.gz")
    assert (site.path / "backup.tar.gz").stat().st_mode & 0o077 == 0
    unknown = await site.submit(f"echo $$ >> $SCRATCH/later; {AWAIT_GO}")
    (orphan,) = await until(lambda: site.pids("later"))
    site.stop_controller()
    assert "in use" in site.cli("controller", "restore", "backup.tar.gz", check=2).stderr
    for path in site.home.path.iterdir():  # all but the machines, which here are directories
        if path.name != "nodes":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    (site.path / "cut.tar.gz").write_bytes((site.path / "backup.tar.gz").read_bytes()[:-900])
    assert "not a whole backup" in site.cli("controller", "restore", "cut.tar.gz", check=2).stderr

    site.cli("controller", "restore", "backup.tar.gz")

    with closing(sqlite3.connect(site.home.database)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert (await site.submit("true")).id > unknown.id
    await until(lambda: not is_alive(orphan))
    (site.path / "go").touch()
    info = await job.wait()
    assert (info.status, info.recoveries, len(site.pids())) == ("SUCCEEDED", 0, 1)
    assert await site.lines(job) == ["before", "after"]
    assert (await (await job.retry({"KEY": "hush"})).wait()).status == "SUCCEEDED"
