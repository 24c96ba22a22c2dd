"""One transition of the state machine."""

from dataclasses import dataclass

from jobsctl.events import Event
from jobsctl.lifecycle.model import Job


@dataclass(slots=True)
class Step:
    """A private copy of a job that the rules change, with the time and the events so far."""

    job: Job
    now: float
    events: list[Event]
