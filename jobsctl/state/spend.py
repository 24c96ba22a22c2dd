"""Queries on what each user's jobs have cost, by the hour."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from sqlite3 import Connection

HOUR = 3600


@dataclass(frozen=True)
class Reading:
    """A job's cost so far."""

    job: int
    user: str
    since: float  # when it began to cost
    at: float
    dollars: float
    on_demand: float
    is_last: bool


@dataclass(frozen=True)
class Spend:
    """What one user's jobs cost in one hour, and what they would have cost on demand."""

    hour: int  # when it began
    user: str
    dollars: float
    on_demand: float


def record(db: Connection, readings: Iterable[Reading]) -> None:
    """Spread what was added since each job's last reading over the time between the two."""
    for new in readings:
        query = "SELECT at, dollars, on_demand FROM meter_readings WHERE job = ?"
        at, dollars, on_demand = db.execute(query, (new.job,)).fetchone() or (new.since, 0, 0)
        added, added_on_demand = new.dollars - dollars, new.on_demand - on_demand
        db.executemany(
            "INSERT INTO spend VALUES (?, ?, ?, ?) ON CONFLICT (hour, user) DO UPDATE"
            " SET dollars = dollars + excluded.dollars, on_demand = on_demand + excluded.on_demand",
            (
                (hour, new.user, share * added, share * added_on_demand)
                for hour, share in _shares(at, new.at)
            ),
        )
        if new.is_last:
            db.execute("DELETE FROM meter_readings WHERE job = ?", (new.job,))
        else:
            row = (new.job, new.at, new.dollars, new.on_demand)
            db.execute("REPLACE INTO meter_readings VALUES (?, ?, ?, ?)", row)


def metered_jobs(db: Connection) -> set[int]:
    """The jobs whose last reading is still to come."""
    query = "SELECT job FROM meter_readings JOIN jobs ON id = job"
    return {job for (job,) in db.execute(query)}


def since(db: Connection, moment: float) -> list[Spend]:
    """The spend in each hour since that time."""
    query = "SELECT * FROM spend WHERE hour > ? ORDER BY hour"
    return [Spend(*row) for row in db.execute(query, (moment - HOUR,))]


def _shares(start: float, end: float) -> Iterator[tuple[int, float]]:
    """Each hour that the interval touches, with the fraction of the interval in it."""
    start = min(start, end - 1)
    for hour in range(int(start // HOUR) * HOUR, int(end) + 1, HOUR):
        yield hour, (min(end, hour + HOUR) - max(start, hour)) / (end - start)
