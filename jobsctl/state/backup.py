"""The database's part of a backup and of a restore."""

import sqlite3
from contextlib import closing
from pathlib import Path


def copy_database(source: Path, target: Path) -> None:
    """Write a consistent copy of a database that may be in use."""
    with closing(sqlite3.connect(source)) as db:
        db.execute("VACUUM INTO ?", (str(target),))


def skip_ids(restored: Path) -> None:
    """Skip the ids that may have been assigned since the backup, which machines' names hold."""
    with closing(sqlite3.connect(restored)) as db:
        db.executescript("""
            INSERT INTO sqlite_sequence SELECT 'jobs', 0
            WHERE 'jobs' NOT IN (SELECT name FROM sqlite_sequence);
            UPDATE sqlite_sequence SET seq = seq + 100000;
        """)
