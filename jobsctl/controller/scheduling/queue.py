"""The capacity queue: of a user's tasks that want the same machines, only the first tries."""

import asyncio
import bisect
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from jobsctl.aio.tasks import is_set_within
from jobsctl.clock import Clock
from jobsctl.machines import Refusal

T = TypeVar("T")


@dataclass(frozen=True)
class NoCapacity:
    """The result of a try that found no machines."""

    reason: str
    refusals: tuple[Refusal, ...]
    next_try: float


@dataclass(eq=False)
class _Waiter:
    """One task in a queue."""

    priority: int
    age: tuple[int, ...]  # lower for an older task
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)

    def __lt__(self, other: "_Waiter") -> bool:
        return (-self.priority, self.age) < (-other.priority, other.age)


@dataclass
class _Queue:
    """One user's tasks that want the same machines, in order of priority."""

    user: str
    waiters: list[_Waiter] = field(default_factory=list)
    unnotified: dict[_Waiter, None] = field(default_factory=dict)  # of `no_capacity`
    no_capacity: NoCapacity | None = None
    next_try: float = 0
    has_freed: bool = False  # capacity was freed since the last try began


class CapacityQueue:
    """A queue of waiting tasks for each user and distinct demand."""

    def __init__(self, clock: Clock, machines_of: Callable[[str], int]) -> None:
        self._clock = clock
        self._machines_of = machines_of
        self._served_at: dict[str, float] = {}  # by user
        self._queues: dict[Hashable, _Queue] = {}

    def capacity_freed(self) -> None:
        """Let the first task of each queue try again at once."""
        for queue in sorted(self._queues.values(), key=self._fair_order):
            queue.has_freed = True
            queue.waiters[0].wakeup.set()

    async def wait_for_capacity(
        self,
        user: str,
        demand: Hashable,
        priority: int,
        age: tuple[int, ...],
        try_offers: Callable[[], Awaitable[T | NoCapacity]],
        notify: Callable[[NoCapacity, bool], Awaitable[None]],
    ) -> T:
        """Call `try_offers` whenever first in the queue, until it finds capacity.

        `notify` is given the reason for the wait, and whether this task is the first.
        """
        queue = self._queues.setdefault((user, demand), _Queue(user))
        waiter = _Waiter(priority, age)
        bisect.insort(queue.waiters, waiter)
        queue.unnotified[waiter] = None
        try:
            while True:
                waiter.wakeup.clear()
                is_first = queue.waiters[0] is waiter
                if is_first and (queue.has_freed or self._clock.now() >= queue.next_try):
                    queue.has_freed = False
                    queue.next_try = 0
                    if not isinstance(result := await try_offers(), NoCapacity):
                        queue.no_capacity = None
                        self._served_at[user] = self._clock.now()
                        return result
                    _record_no_capacity(queue, waiter, result)
                if queue.no_capacity and waiter in queue.unnotified:
                    del queue.unnotified[waiter]
                    await notify(queue.no_capacity, is_first)
                timeout = max(queue.next_try - self._clock.now(), 0.001) if is_first else None
                await is_set_within(waiter.wakeup, timeout)
        finally:
            self._leave(demand, queue, waiter)

    def _fair_order(self, queue: _Queue) -> tuple[object, ...]:
        """By priority, then by the user's machines, and then by when they were last served."""
        first, user = queue.waiters[0], queue.user
        return -first.priority, self._machines_of(user), self._served_at.get(user, 0), first.age

    def _leave(self, demand: Hashable, queue: _Queue, waiter: _Waiter) -> None:
        index = queue.waiters.index(waiter, bisect.bisect_left(queue.waiters, waiter))
        del queue.waiters[index]
        queue.unnotified.pop(waiter, None)
        if not queue.waiters:
            del self._queues[queue.user, demand]
        elif index == 0:
            queue.waiters[0].wakeup.set()


def _record_no_capacity(queue: _Queue, first: _Waiter, result: NoCapacity) -> None:
    queue.no_capacity = result
    queue.next_try = result.next_try
    for other in queue.unnotified:
        if other is not first:
            other.wakeup.set()
    queue.unnotified[first] = None
