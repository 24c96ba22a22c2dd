"""Publish and subscribe within the process. A publisher never waits for a subscriber."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Message = TypeVar("Message", bound=Hashable)


class Subscription(Generic[Message]):
    """One subscriber's unread messages. Equal ones are merged, so a slow reader costs no memory."""

    def __init__(self) -> None:
        self.unread: set[Message] = set()
        self.has_unread = asyncio.Event()

    async def wait(self) -> set[Message]:
        """Return the messages since the last call, as soon as there is one."""
        await self.has_unread.wait()
        self.has_unread.clear()
        messages, self.unread = self.unread, set()
        return messages


class Broadcaster(Generic[Message]):
    """Delivers each message to the subscribers of its topic."""

    def __init__(self) -> None:
        self._subscriptions: dict[Hashable, list[Subscription[Message]]] = {}

    def publish(self, topic: Hashable, message: Message) -> None:
        for subscription in self._subscriptions.get(topic, ()):
            subscription.unread.add(message)
            subscription.has_unread.set()

    @contextmanager
    def subscribe(self, topic: Hashable) -> Iterator[Subscription[Message]]:
        subscription = Subscription[Message]()
        self._subscriptions.setdefault(topic, []).append(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions[topic].remove(subscription)
            if not self._subscriptions[topic]:
                del self._subscriptions[topic]
