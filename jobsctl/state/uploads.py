"""Queries on which stores remote users may upload to, and on who owns each upload."""

from sqlite3 import Connection


def offer_store(db: Connection, user: str, store: str) -> None:
    """Allow the user to upload to that store."""
    db.execute("INSERT OR IGNORE INTO offered_stores VALUES (?, ?)", (user, store))


def was_offered(db: Connection, user: str, store: str) -> bool:
    query = "SELECT 1 FROM offered_stores WHERE user = ? AND store = ?"
    return db.execute(query, (user, store)).fetchone() is not None


def set_owner(db: Connection, run_id: str, user: str) -> None:
    query = "INSERT INTO upload_owners SELECT id, ? FROM staged_runs WHERE id = ?"
    db.execute(query, (user, run_id))


def is_owner(db: Connection, run_id: str, user: str) -> bool:
    query = "SELECT 1 FROM upload_owners WHERE run_id = ? AND user = ?"
    return db.execute(query, (run_id, user)).fetchone() is not None
