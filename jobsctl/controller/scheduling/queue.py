"""Tasks that want the same machines stand in one line, and only its first asks for them."""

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
    reason: str
    refusals: tuple[Refusal, ...]
    next_try: float


@dataclass(eq=False)
class _Ticket:
    order: tuple[int, ...]
    broadcaster: asyncio.Event = field(default_factory=asyncio.Event)

    def __lt__(self, other: "_Ticket") -> bool:
        return self.order < other.order


@dataclass
class _Line:
    tickets: list[_Ticket] = field(default_factory=list)
    uninformed: dict[_Ticket, None] = field(default_factory=dict)
    shortage: NoCapacity | None = None
    next_try: float = 0
    hopeful: bool = False  # capacity was freed since the last try began


class CapacityQueue:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lines: dict[Hashable, _Line] = {}

    def capacity_freed(self) -> None:
        for line in sorted(self._lines.values(), key=lambda line: line.tickets[0]):
            line.hopeful = True
            line.tickets[0].broadcaster.set()

    async def take_turn(
        self,
        want: Hashable,
        order: tuple[int, ...],
        attempt: Callable[[], Awaitable[T | NoCapacity]],
        inform: Callable[[NoCapacity, bool], Awaitable[None]],
    ) -> T:
        """Try whenever first in line. `inform` hears of a shortage, and whether it is first."""
        line = self._lines.setdefault(want, _Line())
        ticket = _Ticket(order)
        bisect.insort(line.tickets, ticket)
        line.uninformed[ticket] = None
        try:
            while True:
                ticket.broadcaster.clear()
                first = line.tickets[0] is ticket
                if first and (line.hopeful or self._clock.now() >= line.next_try):
                    result = await self._try(line, ticket, attempt)
                    if not isinstance(result, NoCapacity):
                        return result
                if line.shortage and ticket in line.uninformed:
                    del line.uninformed[ticket]
                    await inform(line.shortage, first)
                pause = max(line.next_try - self._clock.now(), 0.001) if first else None
                await is_set_within(ticket.broadcaster, pause)
        finally:
            self._leave(want, line, ticket)

    async def _try(
        self, line: _Line, ticket: _Ticket, attempt: Callable[[], Awaitable[T | NoCapacity]]
    ) -> T | NoCapacity:
        line.hopeful, line.next_try = False, 0
        result = await attempt()
        line.shortage = result if isinstance(result, NoCapacity) else None
        if line.shortage:
            line.next_try = line.shortage.next_try
            for other in line.uninformed:
                if other is not ticket:
                    other.broadcaster.set()
            line.uninformed[ticket] = None
        return result

    def _leave(self, want: Hashable, line: _Line, ticket: _Ticket) -> None:
        index = line.tickets.index(ticket, bisect.bisect_left(line.tickets, ticket))
        del line.tickets[index]
        line.uninformed.pop(ticket, None)
        if not line.tickets:
            del self._lines[want]
        elif index == 0:
            line.tickets[0].broadcaster.set()
