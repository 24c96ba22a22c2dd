"""Holds capacity between a provider's `prepare` and its `launch`."""

import asyncio
from collections.abc import Callable, Container, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

_EXPIRY_SECONDS = 5


class Reservations(Generic[T]):
    """Shares of a host that are reserved for machines that have not been launched yet."""

    def __init__(self, on_freed: Callable[[], None]) -> None:
        self.by_machine: dict[str, T] = {}
        self._on_freed = on_freed

    def add(self, shares: Mapping[str, T]) -> None:
        """Reserve shares by machine name. They expire unless their launch soon takes them."""
        self.by_machine.update(shares)
        asyncio.get_running_loop().call_later(_EXPIRY_SECONDS, self._expire, list(shares))

    def in_use(self, launched: Mapping[str, T], except_for: Container[str]) -> list[T]:
        """Return the shares of all machines, launched or reserved, but the named ones."""
        held = {**launched, **self.by_machine}
        return [share for name, share in held.items() if name not in except_for]

    def take(self, name: str) -> T | None:
        """End the machine's reservation, and return its share."""
        return self.by_machine.pop(name, None)

    def _expire(self, names: list[str]) -> None:
        if [name for name in names if self.take(name)]:
            self._on_freed()
