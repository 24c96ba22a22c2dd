"""What `prepare` has set aside for launches that are yet to come."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

_SECONDS = 5


class Reservations(Generic[T]):
    def __init__(self, on_freed: Callable[[], None]) -> None:
        self.by_machine: dict[str, T] = {}
        self._on_freed = on_freed

    def add(self, parts: Mapping[str, T]) -> None:
        """They are given back unless their launch soon takes them."""
        self.by_machine.update(parts)
        asyncio.get_running_loop().call_later(_SECONDS, self._give_back, list(parts))

    def take(self, name: str) -> T | None:
        return self.by_machine.pop(name, None)

    def _give_back(self, names: list[str]) -> None:
        if [name for name in names if self.take(name)]:
            self._on_freed()
