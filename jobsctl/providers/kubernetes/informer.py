"""Follows our pods in one namespace, by list and watch.

The last sighting of each pod that a job holds is also kept in a file. Should the pod vanish while
the controller is away, that says which node to ask about.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress
from http import HTTPStatus
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from jobsctl.providers.errors import describe
from jobsctl.providers.kubernetes.api import Api, ApiError, Json
from jobsctl.providers.kubernetes.pod import INSTALLATION_LABEL, Pod
from jobsctl.providers.kubernetes.pod_status import PodStatus

log = logging.getLogger(__name__)

WATCH_SECONDS = 45
_LONGEST_PAUSE = 15
_POD = TypeAdapter(Pod)


class PodInformer:
    def __init__(
        self,
        api: Api,
        namespace: str,
        installation: str,
        records: Path,
        on_change: Callable[[str], None],
    ) -> None:
        self.path = f"/api/v1/namespaces/{namespace}/pods"
        self.sightings: dict[str, PodStatus] = {}
        self.now = asyncio.get_running_loop().time
        self._api = api
        self._selector = f"{INSTALLATION_LABEL}={installation}"
        self._records = records
        self._on_change = on_change
        self._changes: dict[str, asyncio.Event] = {}
        self._held: set[str] = set()
        self._is_current = False
        self._watching: asyncio.Task[None] | None = None
        records.mkdir(parents=True, exist_ok=True)
        for record in records.glob("*.json"):
            with suppress(ValidationError):  # torn by a power cut
                pod = _POD.validate_json(record.read_bytes())
                self.sightings[pod.name] = PodStatus(pod, self.now(), doubted=True)
                self._held.add(pod.name)

    async def close(self) -> None:
        if watching := self._watching:
            watching.cancel()
            await asyncio.wait([watching])

    async def look(self, name: str) -> PodStatus | None:
        """From the watch if it can be relied on. None if the pod is neither there nor held."""
        known = self.sightings.get(name)
        if not known or (not known.absent and (known.doubted or not self._is_current)):
            if pod := await self._api.call_if_there("GET", f"{self.path}/{name}"):
                self.observe(pod)
            elif known:
                await self._note_absence(known)
        if known := self.sightings.get(name):
            known.doubted = False
            self._hold(known.pod)
        return known

    async def list(self) -> tuple[list[Pod], str]:
        """Our pods as they are now, and the version to watch them from."""
        known = set(self.sightings)
        items, version = await self._api.items(self.path, labelSelector=self._selector)
        pods = [self.observe(item) for item in items]
        for name in known - {pod.name for pod in pods}:
            if name in self._held:
                self.doubt(name)
                self._announce(name)
            else:
                self.sightings.pop(name, None)
        return pods, version

    def observe(self, item: Json, absent: bool = False) -> Pod:
        """Answers and the watch overtake one another, so the later version wins."""
        pod = Pod.parse(item)
        known = self.sightings.get(pod.name)
        if known and pod.version < known.pod.version:
            return known.pod
        is_news = not known or pod != known.pod or absent > known.absent
        if not known or known.pod.uid != pod.uid:
            known = self.sightings[pod.name] = PodStatus(pod, self.now())
        known.update(pod, self.now(), absent)
        if pod.name not in self._held:
            if absent:
                del self.sightings[pod.name]
        elif is_news:
            self._record(pod)
            self._announce(pod.name)
        return pod

    def doubt(self, name: str) -> None:
        if known := self.sightings.get(name):
            known.doubted = True

    async def wait_for_news(self, name: str, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._changes.setdefault(name, asyncio.Event()).wait()
        except TimeoutError:
            self.doubt(name)

    def forget(self, name: str) -> None:
        self._held.discard(name)
        self.sightings.pop(name, None)
        self._changes.pop(name, None)
        (self._records / f"{name}.json").unlink(missing_ok=True)

    def _hold(self, pod: Pod) -> None:
        if pod.name not in self._held:
            self._held.add(pod.name)
            self._record(pod)
        if not self._watching or self._watching.done():
            self._watching = asyncio.create_task(self._watch_while_needed())

    def _record(self, pod: Pod) -> None:
        draft = self._records / f"{pod.name}.draft"
        draft.write_bytes(_POD.dump_json(pod))
        draft.replace(self._records / f"{pod.name}.json")

    def _announce(self, name: str) -> None:
        if change := self._changes.pop(name, None):
            change.set()
        self._on_change(name)

    async def _note_absence(self, known: PodStatus) -> None:
        """The server remembers a few minutes of history, which may show how the pod ended."""
        pod = known.pod
        if pod.node and not known.has_stopped:
            selector = f"metadata.name={pod.name}"
            history = self._api.watch(self.path, str(pod.version), 1, fieldSelector=selector)
            with suppress(ApiError):
                async with aclosing(history):
                    async for kind, item in history:
                        if kind != "BOOKMARK":
                            self.observe(item, absent=kind == "DELETED")
                        if known.absent:
                            return
        known.update(known.pod, self.now(), absent=True)
        self._announce(pod.name)

    async def _watch_while_needed(self) -> None:
        version, pause = None, 0.0
        try:
            while self._held:
                try:
                    version = version or (await self.list())[1]
                    self._is_current = True
                    async for kind, item in self._api.watch(
                        self.path, version, WATCH_SECONDS, labelSelector=self._selector
                    ):
                        version, pause = item["metadata"]["resourceVersion"], 0
                        if kind != "BOOKMARK":
                            self.observe(item, absent=kind == "DELETED")
                    pause = 0.1
                except Exception as error:
                    # Listing again mends every kind of gap, a version too old to resume included.
                    self._is_current, version = False, None
                    if not (isinstance(error, ApiError) and error.code == HTTPStatus.GONE):
                        log.warning("Cannot watch %s: %s", self.path, describe(error))
                    pause = min(2 * pause + 0.1, _LONGEST_PAUSE)
                await asyncio.sleep(pause)
        finally:
            self._is_current = False
