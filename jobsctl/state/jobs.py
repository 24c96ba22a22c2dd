"""Stores and finds jobs and their events."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from sqlite3 import Connection
from typing import Any

from pydantic import TypeAdapter

from jobsctl.events import Event, LaunchPlanned
from jobsctl.lifecycle.model import Job, Request
from jobsctl.lifecycle.step import Step
from jobsctl.state.database import Database
from jobsctl.views import EventInfo, JobFilter

# Built on first use, as they take megabytes.
_request_schema = cache(lambda: TypeAdapter(Request))
_job_schema = cache(lambda: TypeAdapter(Job))
_event_schema: Callable[[type], TypeAdapter[Event]] = cache(TypeAdapter)
_IDS = "(SELECT value FROM json_each(?))"
_OF_REQUEST = "EXISTS (SELECT 1 FROM requests AS own WHERE own.id = request AND own.{})"
_CONDITIONS = {
    "pool": _OF_REQUEST.format("pool = :pool"),
    "statuses": "status IN (SELECT value FROM json_each(:statuses))",
    "name": "name = :name",
    "search": "instr(lower(name), lower(:search))",
    "sweep": "request = :sweep",
    "unsettled": "NOT settled",
    "user": "user = :user",
    "unfinished": "ended_at IS NULL",
    "infra": "EXISTS (SELECT 1 FROM json_each(state, '$.tasks')"
    " WHERE lower(json_extract(value, '$.place')) || '/' GLOB :infra || '/*')",
    "after": "submitted_at >= :after",
    "before": "submitted_at < :before",
}
_EVENTS_PER_PAGE = 1000


@dataclass
class JobRepository:
    database: Database

    async def last_id(self) -> int:
        rows = await self._rows("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'")
        return int(rows[0][0]) if rows else 0

    async def add(self, steps: list[Step], key: str | None, sealed_secrets: bytes | None) -> range:
        """Return the ids of the jobs that have the key: these, or earlier ones."""
        request = steps[0].job.request
        body = _request_schema().dump_json(request, exclude_unset=True).decode()

        def insert(connection: Connection) -> range:
            for first, size in connection.execute(
                "SELECT id, size FROM requests WHERE key = ?", (key,)
            ):
                return range(first, first + size)
            connection.execute(
                "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?)",
                (request.id, key, request.size, request.pool, request.worker_of, body),
            )
            connection.executemany(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    (job.id, request.id, job.name, request.user, request.submitted_at, *_state(job))
                    for job in (step.job for step in steps)
                ),
            )
            if sealed_secrets and not all(step.job.ended_at for step in steps):
                connection.execute(
                    "INSERT INTO secrets VALUES (?, ?)", (request.id, sealed_secrets)
                )
            _add_events(connection, steps)
            return range(request.id, request.id + request.size)

        return await self.database.write(insert)

    async def save(self, steps: list[Step]) -> None:
        def update(connection: Connection) -> None:
            connection.executemany(
                "UPDATE jobs SET status = ?, ended_at = ?, settled = ?, state = ? WHERE id = ?",
                ((*_state(step.job), step.job.id) for step in steps),
            )
            _add_events(connection, steps)

        await self.database.write(update)

    async def delete(self, job_ids: Sequence[int]) -> None:
        query = f"DELETE FROM jobs WHERE settled AND id IN {_IDS}"
        await self.database.write(
            lambda connection: connection.execute(query, (json.dumps(job_ids),))
        )

    async def some(self, job_ids: Sequence[int]) -> list[Job]:
        return await self._jobs(f"WHERE id IN {_IDS} ORDER BY id", (json.dumps(job_ids),))

    async def unsettled(self) -> list[Job]:
        return await self._jobs("WHERE NOT settled ORDER BY id")

    async def find(self, wanted: JobFilter) -> list[Job]:
        """Newest first. Folded, a sweep is found as its first job that matches."""
        given = vars(wanted)
        conditions = [sql for name, sql in _CONDITIONS.items() if given[name]]
        where = " AND ".join([*conditions, _OF_REQUEST.format("worker_of IS :workers_of")])
        values = {**given, "statuses": json.dumps(wanted.statuses), "limit": wanted.limit or -1}
        values["infra"] = re.sub("^k8s", "kubernetes", (wanted.infra or "").lower())
        if wanted.fold and conditions:  # few jobs may match, so go by the indexes on `jobs`
            firsts = f"SELECT min(id) FROM jobs WHERE {where} GROUP BY request"
            where = f"id IN ({firsts} ORDER BY request DESC LIMIT :limit)"
        elif wanted.fold:  # go by the requests, and so step over a large sweep
            first = f"SELECT min(id) FROM jobs WHERE request = requests.id AND {where}"
            firsts = f"SELECT ({first}) AS first FROM requests WHERE first"
            where = f"id IN ({firsts} ORDER BY id DESC LIMIT :limit)"
        return await self._jobs(f"WHERE {where} ORDER BY id DESC LIMIT :limit", values)

    async def statuses_in(self, request_id: int) -> dict[str, int]:
        query = "SELECT status, count(*) FROM jobs WHERE request = ? GROUP BY status"
        return dict(await self._rows(query, (request_id,)))

    async def run_ids(self, ended_after: float) -> set[str]:
        """Of the staged files that pools, and unfinished and lately ended jobs, use."""
        rows = await self._rows(
            "SELECT json_extract(value, '$.run_id') FROM requests, json_each(body, '$.plans')"
            " WHERE requests.id IN"
            " (SELECT request FROM jobs WHERE ended_at IS NULL OR ended_at > ?)"
            " UNION SELECT run_id FROM pools",
            (ended_after,),
        )
        return {run_id for (run_id,) in rows if run_id}

    async def sealed_secrets(self, request_id: int) -> bytes | None:
        rows = await self._rows("SELECT sealed FROM secrets WHERE request = ?", (request_id,))
        return bytes(rows[0][0]) if rows else None

    async def events(self, job_id: int | None, after: int) -> list[EventInfo]:
        of_job = "" if job_id is None else "AND job = :job"
        return await self._events(
            f"id > :after {of_job} ORDER BY id LIMIT {_EVENTS_PER_PAGE}",
            {"after": after, "job": job_id},
        )

    async def attempt_events(self, job_id: int) -> list[EventInfo]:
        return await self._events(
            "job = ? AND (kind LIKE 'Attempt%' OR kind = 'CheckpointSaved') ORDER BY id", (job_id,)
        )

    async def regions(self) -> list[tuple[str, str]]:
        return await self._rows("SELECT cloud, region FROM regions")

    async def _events(self, condition: str, values: Any) -> list[EventInfo]:
        query = f"SELECT id, job, at, kind, message, data FROM events WHERE {condition}"
        return [
            EventInfo(id, job, at, kind, message, json.loads(data))
            for id, job, at, kind, message, data in await self._rows(query, values)
        ]

    async def _jobs(self, clauses: str, values: Any = ()) -> list[Job]:
        def read(connection: Connection) -> list[Job]:
            @cache
            def request(request_id: int) -> Request:
                query = "SELECT body FROM requests WHERE id = ?"
                return _request_schema().validate_json(
                    connection.execute(query, (request_id,)).fetchone()[0]
                )

            rows = connection.execute(f"SELECT request, state FROM jobs {clauses}", values)
            return [
                _job_schema().validate_python({**json.loads(state), "request": request(request_id)})
                for request_id, state in rows.fetchall()
            ]

        return await self.database.read(read)

    async def _rows(self, query: str, values: Any = ()) -> list[Any]:
        return await self.database.read(lambda c: c.execute(query, values).fetchall())


def _state(job: Job) -> tuple[str, float | None, bool, str]:
    state = _job_schema().dump_json(job, exclude={"request"}, exclude_defaults=True, by_alias=True)
    return job.status, job.ended_at, job.is_settled, state.decode()


def _event_data(event: Event) -> str:
    return _event_schema(type(event)).dump_json(event, by_alias=True).decode()


def _add_events(connection: Connection, steps: list[Step]) -> None:
    events = [(step, event) for step in steps for event in step.events]
    connection.executemany(
        "INSERT INTO events (job, at, kind, message, data) VALUES (?, ?, ?, ?, ?)",
        ((step.job.id, step.now, e.kind, str(e), _event_data(e)) for step, e in events),
    )
    for _, event in events:
        if isinstance(event, LaunchPlanned):
            offer = event.launch.offer
            connection.execute(
                "INSERT OR IGNORE INTO regions VALUES (?, ?)", (offer.cloud, offer.region)
            )
