"""Wakes those who follow something, without making the one who changes it wait for them."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Note = TypeVar("Note", bound=Hashable)


class Subscription(Generic[Note]):
    def __init__(self) -> None:
        self.notes: set[Note] = set()
        self.rung = asyncio.Event()

    async def wait(self) -> set[Note]:
        """Return the notes since the last call, as soon as there is one."""
        await self.rung.wait()
        self.rung.clear()
        notes, self.notes = self.notes, set()
        return notes


class Broadcaster(Generic[Note]):
    def __init__(self) -> None:
        self._listeners: dict[Hashable, list[Subscription[Note]]] = {}

    def publish(self, topic: Hashable, note: Note) -> None:
        for listener in self._listeners.get(topic, ()):
            listener.notes.add(note)
            listener.rung.set()

    @contextmanager
    def listen(self, topic: Hashable) -> Iterator[Subscription[Note]]:
        listener = Subscription[Note]()
        self._listeners.setdefault(topic, []).append(listener)
        try:
            yield listener
        finally:
            self._listeners[topic].remove(listener)
            if not self._listeners[topic]:
                del self._listeners[topic]
