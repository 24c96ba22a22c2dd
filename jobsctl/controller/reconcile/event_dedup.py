"""Keeps a long wait out of a job's history: each try changes its state, but few are news."""

import math
import re
from collections.abc import Hashable
from dataclasses import replace

from jobsctl.events import (
    AttemptStarted,
    LaunchDelayed,
    Launched,
    LaunchPlanned,
    LaunchRefused,
    NodeConnected,
    NodeLost,
    NodeNotReady,
    NodeRemoved,
    Unschedulable,
)
from jobsctl.lifecycle.model import Task
from jobsctl.lifecycle.step import Step

# Names of machines, request ids and counts differ from one try to the next.
_WORD_WITH_A_DIGIT = re.compile(r"(?<!\S)[^\s\d]*\d\S*")
_FORGOTTEN_SECONDS = 3600


class EventDeduplicator:
    """It lives in memory, so after a restart each reason is told once more."""

    def __init__(self) -> None:
        self._last_seen: dict[int, dict[Hashable, float]] = {}  # by job, since an attempt began

    def left_out_of(self, step: Step) -> Step:
        seen = self._last_seen.get(step.job.id)
        is_repeat = seen and step.now - seen.get(_gist(step), -math.inf) < _FORGOTTEN_SECONDS
        return replace(step, events=[]) if is_repeat else step

    def note(self, step: Step) -> None:
        """Once the step is stored."""
        if step.job.is_settled or any(isinstance(e, AttemptStarted) for e in step.events):
            self._last_seen.pop(step.job.id, None)
        elif gist := _gist(step):
            self._last_seen.setdefault(step.job.id, {})[gist] = step.now


def _gist(step: Step) -> Hashable:
    """What the step has in common with its repeats, or None if it is always news."""
    event, *consequences = step.events
    if consequences:
        return None
    subject: Hashable = None
    match event:
        case Unschedulable() | LaunchDelayed():
            pass
        case LaunchPlanned():
            subject = event.launch.offer.capacity_pool
        case LaunchRefused():
            subject = event.refusal.offer.capacity_pool
        case Launched() | NodeConnected() | NodeNotReady() | NodeLost() | NodeRemoved() if (
            _is_being_refused(step.job.tasks[event.task])
        ):
            pass  # some refusals take a machine to find out, as with a pod that fits nowhere
        case NodeConnected() | NodeNotReady():
            subject = event.node
        case _:
            return None
    return event.task, subject, _WORD_WITH_A_DIGIT.sub("", str(event))


def _is_being_refused(task: Task) -> bool:
    return bool(task.refusals) and task.is_between_attempts
