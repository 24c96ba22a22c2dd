"""Saves what this version stores, for later ones to open: python -m tests.state.make_format

Run it once for each release that changes a stored format. Never replace an earlier archive.
"""

import asyncio
import contextlib
import os
import sqlite3
import tarfile
import tempfile
from pathlib import Path

from jobsctl import JobSpec
from tests.harness import Installation, open_installation

FORMATS = Path(__file__).with_name("formats")
PATH = "/usr/local/bin:/usr/bin:/bin"
# It fails unless it finds its own checkpoint, so a retry shows that files and checkpoint were kept.
RESUMES = "cat greeting; cd $JOBSCTL_CHECKPOINT_DIR; cat note && exit; echo saved > note; exit 1"


async def fill(installation: Installation) -> None:
    (installation.path / "greeting").write_text("hello\n")
    await (
        await installation.client.submit(JobSpec(name="resumes", run=RESUMES, workdir="."))
    ).wait()
    await (
        await installation.client.submit_many(JobSpec(run="echo $N"), sweep={"N": [1, 2]})
    ).wait()
    running = JobSpec(name="running", run="echo ${#TOKEN}; [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600")
    job = await installation.client.submit(running, secrets={"TOKEN": "a secret"})
    await installation.until_logged(job, "8")
    await installation.client.submit(JobSpec(name="waiting", run="echo after"), depends_on=[job])


async def main() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, contextlib.chdir(scratch):
        os.environ.update(PATH=PATH, LOGNAME="user")
        async with open_installation(Path(scratch)) as installation:
            await fill(installation)
            installation.stop_controller()
            with contextlib.closing(sqlite3.connect(installation.home.database)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
            with tarfile.open(FORMATS / f"{version}.tar.gz", "x:gz") as archive:
                for name in ("state.db", "key", "logs", "bucket"):
                    archive.add(installation.home.path / name, name)


if __name__ == "__main__":
    asyncio.run(main())
