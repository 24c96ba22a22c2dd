"""Queries on the events to deliver to webhooks, and on each webhook's position in them."""

import json
from collections.abc import Collection
from sqlite3 import Connection
from typing import NamedTuple


class Notification(NamedTuple):
    """An event that a webhook may be sent: a change of status, or a missed deadline."""

    id: int
    at: float
    job: int
    name: str
    user: str
    status: str | None  # None if it is a missed deadline


def keep_only(db: Connection, webhooks: Collection[str], new_since: float) -> None:
    """Make these the stored webhooks. A new one starts with the events since `new_since`."""
    names = json.dumps(list(webhooks))
    db.execute("DELETE FROM webhooks WHERE digest NOT IN (SELECT value FROM json_each(?))", [names])
    db.execute(
        "INSERT OR IGNORE INTO webhooks SELECT value,"
        " coalesce((SELECT id FROM events WHERE at < ? ORDER BY id DESC LIMIT 1), 0)"
        " FROM json_each(?)",
        (new_since, names),
    )


def undelivered(db: Connection, webhook: str) -> list[Notification]:
    """The next page of events that the webhook has not been sent."""
    query = """
        SELECT events.id, at, job, name, user, json_extract(data, '$.status')
        FROM events JOIN jobs ON jobs.id = job JOIN requests ON requests.id = request
        WHERE events.id > (SELECT event FROM webhooks WHERE digest = ?)
        AND kind IN ('StatusChanged', 'DeadlineMissed') AND worker_of IS NULL
        ORDER BY events.id LIMIT 200
    """
    return [Notification(*row) for row in db.execute(query, (webhook,))]


def mark_delivered(db: Connection, webhook: str, event: int) -> None:
    """Move the webhook's position to that event."""
    db.execute("UPDATE webhooks SET event = ? WHERE digest = ?", (event, webhook))
