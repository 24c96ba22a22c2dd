"""Queries that find the jobs whose logs or events have expired. `what` says which of the two."""

import json
from sqlite3 import Connection

_BATCH = 500
_SETTING = "{} expired until"


def expired_until(db: Connection, what: str) -> float:
    """The time up to which ended jobs have had their logs or events deleted."""
    row = db.execute(
        "SELECT value FROM settings WHERE name = ?", [_SETTING.format(what)]
    ).fetchone()
    return float(row[0]) if row else 0


def next_to_expire(db: Connection, what: str, ended_by: float) -> dict[int, float]:
    """The next batch of jobs, with their end times. Jobs that ended together share a batch."""
    query = """
        SELECT id, ended_at FROM jobs WHERE ended_at IN (
            SELECT ended_at FROM jobs WHERE ended_at > ? AND ended_at <= ? ORDER BY 1 LIMIT ?
        )
    """
    return dict(db.execute(query, (expired_until(db, what), ended_by, _BATCH)))


def mark_expired(db: Connection, what: str, until: float) -> None:
    db.execute("REPLACE INTO settings VALUES (?, ?)", (_SETTING.format(what), repr(until)))


def drop_events(db: Connection, job_ids: list[int]) -> None:
    """Delete the jobs' events, except the few that `show` builds their attempts from."""
    query = """
        DELETE FROM events WHERE job IN (SELECT value FROM json_each(:jobs))
        AND kind NOT LIKE 'Attempt%' AND id NOT IN (
            SELECT max(id) FROM events
            WHERE job IN (SELECT value FROM json_each(:jobs)) AND kind = 'CheckpointSaved'
            GROUP BY job, json_extract(data, '$.task'), json_extract(data, '$.attempt')
        )
    """
    db.execute(query, {"jobs": json.dumps(job_ids)})
