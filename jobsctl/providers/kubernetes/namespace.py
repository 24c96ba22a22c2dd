"""Creates, inspects and removes our pods in one namespace."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus

from jobsctl.providers.base import Condition, MachineState, Stream
from jobsctl.providers.errors import (
    OutcomeUnknownError,
    PermanentError,
    QuotaError,
    RefusedError,
    ThrottledError,
    all_of,
)
from jobsctl.providers.kubernetes.api import Api, ApiError, Json
from jobsctl.providers.kubernetes.informer import PodInformer
from jobsctl.providers.kubernetes.manifest import agent_port
from jobsctl.providers.kubernetes.pod import Phase
from jobsctl.providers.kubernetes.pod_status import PodStatus
from jobsctl.providers.kubernetes.portforward import open_tunnel

_REFUSALS = (400, 403, 404, 413, 422)
_SLOW_START_SECONDS = 5
_RECHECK_SECONDS = 2
_QUOTA_LAG_SECONDS = 5


@dataclass
class Namespace:
    name: str
    api: Api
    tracker: PodInformer
    _last_removal: float = -math.inf

    async def create_all(self, groups: Sequence[tuple[Json, list[Json]]]) -> None:
        """Create each pod with the objects that go with it, or else none."""
        try:
            await all_of(self._create(*group) for group in groups)
        except RefusedError:
            await asyncio.gather(*(self._undo(*group) for group in groups))
            raise

    async def inspect(self, name: str) -> MachineState:
        if not (seen := await self.tracker.look(name)):
            return MachineState(Condition.GONE, "the pod is gone")
        now = self.tracker.now()
        state = seen.state(now)
        if seen.absent and await self._has_stopped(seen):
            return replace(state, condition=Condition.GONE)
        is_slow = seen.pod.phase is Phase.STARTING and now - seen.phase_since > _SLOW_START_SECONDS
        if is_slow and not seen.leaving_since:
            return replace(state, reason=await self._latest_event(seen) or state.reason)
        return state

    @asynccontextmanager
    async def connect(self, name: str) -> AsyncIterator[Stream]:
        seen = await self.tracker.look(name)
        if not seen or not seen.pod.node or seen.absent or seen.has_stopped:
            raise ConnectionError("the pod is not running")
        # An agent answers well before its pod is reported to run, so that is not waited for.
        try:
            async with open_tunnel(self.api, self.pod_path(name), agent_port(name)) as tunnel:
                yield tunnel
        finally:
            if seen.pod.phase is Phase.RUNNING:  # or so says a watch that may have been cut too
                self.tracker.doubt(name)

    async def delete(self, name: str, grace: int | None = None) -> None:
        options = {"kind": "DeleteOptions", "apiVersion": "v1", "gracePeriodSeconds": grace}
        pod = await self.api.call_if_there("DELETE", self.pod_path(name), options)
        if pod and pod["kind"] == "Pod":
            self.tracker.observe(pod)
        self.tracker.doubt(name)

    async def remove(self, name: str) -> None:
        if await self.tracker.look(name):
            await self.delete(name)
            while (seen := await self.tracker.look(name)) and not await self._is_removed(seen):
                await self.tracker.wait_for_news(name, _RECHECK_SECONDS)
            self._last_removal = self.tracker.now()
        self.tracker.forget(name)

    def pod_path(self, name: str) -> str:
        return f"{self.tracker.path}/{name}"

    async def _create(self, pod: Json, companions: list[Json]) -> None:
        """The companions come first, as a pull must find its secret. Then the pod adopts them."""
        name = pod["metadata"]["name"]
        try:
            for companion in companions:
                await self._post(companion)
            if created := await self._post(pod):
                self.tracker.observe(created)
        except ApiError as error:
            # A quota turns down even the repeat of a call that worked.
            if not await self.api.call_if_there("GET", self.pod_path(name)):
                raise self._verdict_on(error) from None
        if not (seen := await self.tracker.look(name)):
            raise OutcomeUnknownError(f"the pod {name} vanished as it was made")
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": seen.pod.uid}
        for companion in companions:
            path = f"{self._collection(companion)}/{name}"
            await self.api.call("PATCH", path, {"metadata": {"ownerReferences": [owner]}})

    async def _post(self, manifest: Json) -> Json | None:
        try:
            return await self.api.call("POST", self._collection(manifest), manifest)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return None

    def _verdict_on(self, error: ApiError) -> Exception:
        if "exceeded quota" in str(error):
            if self._is_making_room():
                return ThrottledError(f"waiting for an earlier pod to give back its quota: {error}")
            return QuotaError(str(error))
        is_refusal = error.code in _REFUSALS and "status unknown for quota" not in str(error)
        return PermanentError(str(error)) if is_refusal else error

    def _is_making_room(self) -> bool:
        now = self.tracker.now()
        return now - self._last_removal < _QUOTA_LAG_SECONDS or any(
            seen.leaving_since and not seen.is_overdue(now)
            for seen in self.tracker.sightings.values()
        )

    async def _undo(self, pod: Json, companions: list[Json]) -> None:
        name = pod["metadata"]["name"]
        self.tracker.doubt(name)
        await self.remove(name)
        for companion in companions:
            await self.api.call_if_there("DELETE", f"{self._collection(companion)}/{name}")

    async def _is_removed(self, seen: PodStatus) -> bool:
        if (seen.absent or seen.pod.released) and await self._has_stopped(seen):
            return True
        now = self.tracker.now()
        if not seen.is_overdue(now):
            return False
        if not seen.has_stopped and (left := seen.patience_left(now)) > 0:
            raise OutcomeUnknownError(
                f"the node {seen.pod.node} has not confirmed that the pod has stopped;"
                f" that is taken for granted in {math.ceil(left / 60)} min"
            )
        await self.delete(seen.pod.name, grace=0)
        return True

    async def _has_stopped(self, seen: PodStatus) -> bool:
        """Of a pod that is deleted for good. Unless it was seen to stop, its node is the proof."""
        if seen.has_stopped or not seen.pod.node:
            return True
        try:
            node = await self.api.call_if_there("GET", f"/api/v1/nodes/{seen.pod.node}")
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            return False
        return node is None or (
            seen.a_ready_node_has_killed_it(self.tracker.now())
            and any(
                (condition["type"], condition["status"]) == ("Ready", "True")
                for condition in node["status"].get("conditions", ())
            )
        )

    async def _latest_event(self, seen: PodStatus) -> str | None:
        """Only events tell of an image being pulled, or of a volume that will not mount."""
        with suppress(ApiError):
            events, _ = await self.api.items(
                f"/api/v1/namespaces/{self.name}/events",
                fieldSelector=f"involvedObject.uid={seen.pod.uid}",
            )
            if events:
                latest = max(events, key=lambda event: int(event["metadata"]["resourceVersion"]))
                return f"{latest.get('reason')}: {latest.get('message')}"
        return None

    def _collection(self, manifest: Json) -> str:
        return f"/api/v1/namespaces/{self.name}/{manifest['kind'].lower()}s"
