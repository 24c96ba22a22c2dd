"""One context: what its cluster has and allows, and the namespaces that we use in it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from jobsctl.providers.base import Context
from jobsctl.providers.kubernetes import rbac
from jobsctl.providers.kubernetes.api import Api, ApiError
from jobsctl.providers.kubernetes.informer import PodInformer
from jobsctl.providers.kubernetes.namespace import Namespace
from jobsctl.providers.kubernetes.nodes import KubeNode
from jobsctl.providers.kubernetes.pod import Pod

log = logging.getLogger(__name__)

_Fact = TypeVar("_Fact")
_FACT_SECONDS = 30


class Cluster:
    def __init__(self, name: str, context: Context, state: Path) -> None:
        self.api = Api(name, state / "certificates")
        self._context = context
        # It has a directory for each namespace ever used, so that the sweep finds them again.
        self._state = state / f"context-{quote(name, safe='')}"
        self._namespaces: dict[str, Namespace] = {}
        self._facts: dict[Hashable, tuple[float, Any]] = {}
        self._asking: dict[Hashable, asyncio.Lock] = {}

    async def close(self) -> None:
        for namespace in self._namespaces.values():
            await namespace.tracker.close()
        await self.api.close()

    def namespace(self, name: str) -> Namespace:
        if name not in self._namespaces:
            context, records = self._context, self._state / name
            tracker = PodInformer(
                self.api, name, context.installation, records, context.machine_changed
            )
            self._namespaces[name] = Namespace(name, self.api, tracker)
        return self._namespaces[name]

    async def pods(self) -> list[tuple[str, Pod]]:
        """Ours, each with its namespace."""
        found = []
        for name in sorted(directory.name for directory in self._state.glob("*")):
            try:
                pods, _ = await self.namespace(name).tracker.list()
                found += [(name, pod) for pod in pods if not pod.released]
            except ApiError as error:
                if error.code != HTTPStatus.FORBIDDEN:
                    raise
                log.warning("Cannot sweep the namespace %s: %s", name, error)
        return found

    async def nodes(self) -> list[KubeNode] | None:
        """None if the user may not list them."""

        async def ask() -> list[KubeNode] | None:
            try:
                return list(map(KubeNode.parse, (await self.api.items("/api/v1/nodes"))[0]))
            except ApiError as error:
                if error.code != HTTPStatus.FORBIDDEN:
                    raise
                return None

        return await self._recent("nodes", ask)

    async def lacking(self, namespace: str, needs: tuple[rbac.Need, ...]) -> list[str]:
        return await self._recent(
            (namespace, needs), lambda: rbac.lacking(self.api, namespace, needs)
        )

    def forget_facts(self) -> None:
        self._facts.clear()

    async def _recent(self, key: Hashable, ask: Callable[[], Awaitable[_Fact]]) -> _Fact:
        """A thousand jobs that are placed together ask once."""
        now = asyncio.get_running_loop().time
        async with self._asking.setdefault(key, asyncio.Lock()):
            if key not in self._facts or self._facts[key][0] < now():
                self._facts[key] = (now() + _FACT_SECONDS, await ask())
            fact: _Fact = self._facts[key][1]
            return fact
