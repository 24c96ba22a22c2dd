"""Finds providers by name, and opens each when it is first used."""

import asyncio
from collections.abc import Callable, Mapping

from jobsctl import plugins
from jobsctl.providers.base import Context, Provider

ENTRY_POINTS = "jobsctl.providers"

ProviderFactory = Callable[[Context], Provider]


def provider_names() -> list[str]:
    return sorted(plugins.installed(ENTRY_POINTS))


def provider_class(name: str) -> type[Provider] | None:
    """Load the named provider's class. Return None if it is not installed or is broken."""
    kind: type[Provider] | None = plugins.load(ENTRY_POINTS, name)
    return kind


class Providers:
    """One controller's provider instances: the installed ones, and the `extra` built-in ones."""

    def __init__(self, context: Context, extra: Mapping[str, ProviderFactory]) -> None:
        self.context = context
        self._extra = {name: make(context) for name, make in extra.items()}
        self._open: dict[str, Provider] = {}
        self._opening: dict[str, asyncio.Lock] = {}

    async def get(self, name: str) -> Provider:
        """Return the named provider, opening it on first use."""
        if name not in self._open:
            async with self._opening.setdefault(name, asyncio.Lock()):
                if name not in self._open:
                    provider = self._extra.get(name) or self.kind(name)(self.context)
                    await provider.open()
                    self._open[name] = provider
        return self._open[name]

    def find(self, name: str) -> type[Provider] | None:
        """Return the named provider's class, or None if it is not installed."""
        return type(self._extra[name]) if name in self._extra else provider_class(name)

    def kind(self, name: str) -> type[Provider]:
        """Return the named provider's class, or raise LookupError."""
        if kind := self.find(name):
            return kind
        raise LookupError(f"the provider {name} is not installed")

    async def close(self) -> None:
        for provider in self._open.values():
            await provider.close()
