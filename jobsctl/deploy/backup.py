"""Backs up a home to one archive while its controller runs, and restores it elsewhere."""

import shutil
import sqlite3
import tarfile
import tempfile
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import IO

from jobsctl.errors import InvalidInputError
from jobsctl.home import Home
from jobsctl.state.backup import copy_database, skip_ids

# Files that belong to one process or one computer, and the database, which is copied another way.
_EXCLUDED = ("nodes", "cache", "login.json", "controller.*", "*.lock", "state.db*", ".*")
SCRATCH_PREFIX = ".backup-"


def write_backup(home: Home, file: IO[bytes], without: Container[Path] = ()) -> None:
    """Write the archive. The database goes first, so that no file is older than its entry."""
    with (
        tempfile.TemporaryDirectory(dir=home.path, prefix=SCRATCH_PREFIX) as scratch,
        tarfile.open(fileobj=file, mode="w:gz", compresslevel=1, dereference=True) as archive,
    ):
        copy_database(home.database, copy := Path(scratch, "copy"))
        archive.add(copy, home.database.name)
        for top in sorted(home.path.iterdir()):
            if top not in without and not any(map(top.match, _EXCLUDED)):
                for path in filter(Path.is_file, (top, *top.rglob("*"))):
                    with suppress(FileNotFoundError):
                        archive.add(path, str(path.relative_to(home.path)))


def restore_backup(home: Home, path: Path) -> None:
    try:
        with path.open("rb") as file:
            restore_archive(home, file, str(path))
    except OSError as error:
        raise InvalidInputError(f"Cannot restore {path}: {error}") from None


def restore_archive(home: Home, file: IO[bytes], name: str) -> None:
    """Unpack a backup into a new home, whose lock the caller holds.

    The database is moved in last, so that a failed restore can be run again.
    """
    if home.database.exists():
        raise InvalidInputError(f"{home.path} is in use already. Restore into a new JOBSCTL_HOME.")
    with tempfile.TemporaryDirectory(dir=home.path, prefix=".restore-") as scratch:
        unpacked = Home(scratch)
        try:
            _unpack(file, unpacked.path)
            unpacked.key.stat()
            skip_ids(unpacked.database)
        except (OSError, EOFError, tarfile.TarError, sqlite3.Error) as error:
            raise InvalidInputError(f"{name} is not a complete backup: {error}") from None
        if home.config.exists():
            unpacked.config.unlink(missing_ok=True)
        ignore = shutil.ignore_patterns(home.database.name)
        shutil.copytree(
            scratch, home.path, ignore=ignore, copy_function=shutil.move, dirs_exist_ok=True
        )
        unpacked.database.rename(home.database)


def _unpack(file: IO[bytes], directory: Path) -> None:
    with tarfile.open(fileobj=file, mode="r:gz") as archive:
        for member in archive:
            target = (directory / member.name).resolve()
            content = member.isfile() and archive.extractfile(member)
            if not content or not target.is_relative_to(directory):
                raise tarfile.TarError(f"{member.name} is not a file of a home")
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                target.chmod(0o600)
                shutil.copyfileobj(content, copy)
