"""Queries on uploads, their packs and the contents in those, and on temporary buckets.

An upload is identified by its `run_id`, and the tables call it a run. No query raises for an upload
that has been deleted.
"""

import json
from collections.abc import Collection, Iterable
from sqlite3 import Connection
from typing import NamedTuple

_UNPINNED = "NOT EXISTS (SELECT 1 FROM pack_pins WHERE pack_id = packs.id)"


class TreeRow(NamedTuple):
    """One tree of an upload, and whether its manifest is stored yet."""

    destination: str
    manifest: str
    stored: bool


class PackRow(NamedTuple):
    """A stored pack, with those of its contents that were looked up."""

    id: int
    key: str
    etag: str
    contents: list[tuple[str, int, int]]  # digest, offset, size


def add_upload(
    db: Connection, run_id: str, store: str | None, trees: Iterable[tuple[str, str]], now: float
) -> None:
    db.execute("INSERT INTO staged_runs VALUES (?, ?, ?, 0)", (run_id, store or "", now))
    db.executemany(
        "INSERT INTO staged_trees (run_id, position, destination, manifest) VALUES (?, ?, ?, ?)",
        [(run_id, position, *tree) for position, tree in enumerate(trees)],
    )


def touch_upload(db: Connection, run_id: str, now: float) -> bool:
    """Postpone the upload's expiry. False if it has expired already, or never existed."""
    query = "UPDATE staged_runs SET touched_at = ? WHERE id = ? AND NOT expired"
    return db.execute(query, (now, run_id)).rowcount > 0


def store_of(db: Connection, run_id: str) -> str | None:
    """The URL of the upload's store. None is the directory in the home."""
    rows = db.execute("SELECT store FROM staged_runs WHERE id = ?", (run_id,))
    return next((store for (store,) in rows if store), None)


def trees(db: Connection, run_id: str) -> list[TreeRow]:
    query = "SELECT destination, manifest, stored FROM staged_trees WHERE run_id = ?"
    return [TreeRow(*row) for row in db.execute(f"{query} ORDER BY position", (run_id,))]


def mark_tree_stored(db: Connection, run_id: str, position: int) -> None:
    query = "UPDATE staged_trees SET stored = 1 WHERE run_id = ? AND position = ?"
    db.execute(query, (run_id, position))


def upload_uses(db: Connection, run_id: str, key: str) -> bool:
    """Whether the object is one of the upload's manifests or pinned packs."""
    query = """
        SELECT 1 FROM staged_trees WHERE run_id = :run AND manifest = :key
        UNION ALL
        SELECT 1 FROM packs JOIN pack_pins ON pack_id = id WHERE run_id = :run AND key = :key
    """
    return db.execute(query, {"run": run_id, "key": key}).fetchone() is not None


def find_and_pin(db: Connection, run_id: str, digests: list[str]) -> list[PackRow]:
    """Find the packs in the upload's store that hold any of these contents, and pin them."""
    # A node may read all of a pinned pack, so a team's user is offered only their own.
    query = """
        SELECT pack_id, wanted.value, offset, size FROM json_each(:digests) AS wanted
        CROSS JOIN pack_contents ON digest = wanted.value
        CROSS JOIN packs ON packs.id = pack_id AND store = :store
        WHERE NOT EXISTS (SELECT 1 FROM upload_owners WHERE run_id = :run) OR EXISTS (
            SELECT 1 FROM pack_pins AS pin JOIN upload_owners AS theirs USING (run_id)
            WHERE pin.pack_id = packs.id
            AND theirs.user = (SELECT user FROM upload_owners WHERE run_id = :run)
        )
    """
    values = {"digests": json.dumps(digests), "store": store_of(db, run_id) or "", "run": run_id}
    locations = {row[1]: row for row in db.execute(query, values)}  # one for each digest
    found: dict[int, list[tuple[str, int, int]]] = {}
    for row in locations.values():
        found.setdefault(row[0], []).append(row[1:])
    packs = []
    for pack_id, contents in found.items():
        key, etag = db.execute("SELECT key, etag FROM packs WHERE id = ?", (pack_id,)).fetchone()
        pin_pack(db, run_id, key)
        packs.append(PackRow(pack_id, key, etag, contents))
    return packs


def pin_pack(db: Connection, run_id: str, key: str) -> tuple[int, str | None]:
    """Keep a pack for as long as the upload. Returns its id, and its ETag if it is stored."""
    pack = store_of(db, run_id) or "", key
    db.execute("INSERT OR IGNORE INTO packs (store, key) VALUES (?, ?)", pack)
    query = "SELECT id, etag FROM packs WHERE store = ? AND key = ?"
    pack_id, etag = db.execute(query, pack).fetchone()
    db.execute("INSERT OR IGNORE INTO pack_pins VALUES (?, ?)", (run_id, pack_id))
    return pack_id, etag


def index_pack(
    db: Connection, pack_id: int, etag: str, contents: Iterable[tuple[str, int, int]]
) -> None:
    """Record that a pack is stored, so that later uploads can reuse its contents."""
    if db.execute("UPDATE packs SET etag = ? WHERE id = ?", (etag, pack_id)).rowcount:
        db.executemany(
            "INSERT OR IGNORE INTO pack_contents VALUES (?, ?, ?, ?)",
            [(digest, pack_id, offset, size) for digest, offset, size in sorted(contents)],
        )


def unindex_pack(db: Connection, pack_id: int) -> None:
    """Stop later uploads from reusing the pack's contents."""
    db.execute("UPDATE packs SET etag = NULL WHERE id = ?", (pack_id,))
    db.execute("DELETE FROM pack_contents WHERE pack_id = ?", (pack_id,))


def unindex_packs_of(db: Connection, run_id: str) -> None:
    query = "SELECT pack_id FROM pack_pins WHERE run_id = ?"
    for (pack_id,) in db.execute(query, (run_id,)).fetchall():
        unindex_pack(db, pack_id)


def expire_uploads(db: Connection, untouched_since: float, in_use: Collection[str]) -> list[str]:
    """Expire the unused uploads. Returns them, and those that an earlier gc did not finish."""
    query = """
        UPDATE staged_runs SET expired = 1
        WHERE touched_at < ? AND id NOT IN (SELECT value FROM json_each(?))
    """
    db.execute(query, (untouched_since, json.dumps(list(in_use))))
    return [run_id for (run_id,) in db.execute("SELECT id FROM staged_runs WHERE expired")]


def delete_upload(db: Connection, run_id: str) -> None:
    db.execute("DELETE FROM staged_runs WHERE id = ?", (run_id,))


def unpinned_packs(db: Connection) -> list[tuple[int, str | None, str]]:
    return db.execute(f"SELECT id, nullif(store, ''), key FROM packs WHERE {_UNPINNED}").fetchall()


def retire_pack(db: Connection, pack_id: int) -> bool:
    """Unindex a pack before it is deleted. False if an upload has pinned it meanwhile."""
    if not db.execute(f"SELECT 1 FROM packs WHERE id = ? AND {_UNPINNED}", (pack_id,)).fetchone():
        return False
    unindex_pack(db, pack_id)
    return True


def delete_pack(db: Connection, pack_id: int) -> None:
    db.execute(f"DELETE FROM packs WHERE id = ? AND {_UNPINNED}", (pack_id,))


def set_persistent(db: Connection, url: str, persistent: bool) -> None:
    db.execute("DELETE FROM passing_buckets WHERE url = ?", (url,))
    if not persistent:
        db.execute("INSERT INTO passing_buckets VALUES (?)", (url,))


def temporary_buckets(db: Connection) -> list[str]:
    """The buckets with `persistent: false` that have not been deleted yet."""
    return [url for (url,) in db.execute("SELECT url FROM passing_buckets")]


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
