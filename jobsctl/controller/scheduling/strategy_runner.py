"""Calls a task's strategy. One that raises or hangs fails its own job, and no other."""

import asyncio
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from jobsctl.lifecycle.accounting import unsaved_work
from jobsctl.lifecycle.model import Job, Task
from jobsctl.machines import Offer
from jobsctl.recovery import Situation, Strategy
from jobsctl.recovery.registry import strategy_name, strategy_of

T = TypeVar("T")
_TIMEOUT = 10


class StrategyError(Exception):
    """A strategy raised, timed out, or returned an invalid value."""


class StrategyRunner:
    """A task's strategy together with the task's situation at one moment."""

    def __init__(self, job: Job, task: Task, now: float) -> None:
        self._spec = job.spec_of(task)
        expected, progress = self._spec.job.expected_duration, task.progress
        self._situation = Situation(
            now=now,
            setback=task.setback,
            current=task.attempt.offer if task.attempt else None,
            attempts=task.attempts,
            deadline=job.deadline_of(task),
            work_left=None if expected is None else max(0, expected - progress.saved),
            unsaved=unsaved_work(task, now) if task.attempt else 0,
            has_saved=progress.has_saved,
            longest_unsaved=progress.longest_unsaved,
            work_lost=progress.lost,
            restart_seconds=progress.restart_seconds,
        )

    async def delay(self) -> float:
        return await self._call(lambda strategy: _seconds(strategy.delay(self._situation), least=0))

    async def review_after(self) -> float | None:
        def call(strategy: Strategy) -> float | None:
            seconds = strategy.review_after(self._situation)
            return None if seconds is None else _seconds(seconds, least=1)

        return await self._call(call)

    async def choose(self, offers: Sequence[Offer]) -> list[Offer]:
        """Return the offers to launch, or while the task runs, those to move to."""

        def call(strategy: Strategy) -> list[Offer]:
            method = strategy.moves if self._situation.current else strategy.rank
            chosen, given = list(method(offers, self._situation)), set(map(id, offers))
            if not given.issuperset(map(id, chosen)):
                raise ValueError("it returned an offer that it was not given")
            return chosen

        return await self._call(call)

    async def _call(self, function: Callable[[Strategy], T]) -> T:
        name = strategy_name(self._spec)
        try:
            strategy = strategy_of(self._spec)
            if type(strategy).__module__.startswith("jobsctl."):
                return function(strategy)
            answer = asyncio.get_running_loop().run_in_executor(
                _ThreadPerCall(), function, strategy
            )
            return await asyncio.wait_for(answer, _TIMEOUT)
        except TimeoutError:
            raise StrategyError(f"the strategy {name} timed out after {_TIMEOUT} s") from None
        except Exception as error:
            raise StrategyError(f"the strategy {name} raised {error!r}") from error


def _seconds(answer: float, least: float) -> float:
    if not math.isfinite(answer):
        raise ValueError(f"it returned {answer} seconds")
    return max(least, float(answer))


class _ThreadPerCall(Executor):
    """An executor with a daemon thread per call, so that a hung call blocks nothing else."""

    def submit(self, call: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future = Future[T]()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(call(*arguments, **keywords))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future
