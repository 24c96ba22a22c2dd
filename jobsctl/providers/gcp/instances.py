"""Starts, lists and deletes VMs. A machine's id is its path, with its project and zone."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from jobsctl.machines import Launch, Machine
from jobsctl.providers.errors import ProviderError, all_of
from jobsctl.providers.gcp.api import Api, name_of, path_of
from jobsctl.providers.gcp.catalog import PriceCatalog
from jobsctl.providers.gcp.errors import ExistsError, NotFoundError, NotReadyError
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.instances import Instances, InstanceStatus, Phase
from jobsctl.providers.vm.labels import INSTALLATION_TAG, LAUNCH_TAG

_FIELDS = "selfLink,status,networkInterfaces"
_LINK = "https://www.googleapis.com/compute/v1/"
_PHASES = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), Phase.STARTING),
    # One in repair may come back with its processes.
    **dict.fromkeys(("RUNNING", "REPAIRING"), Phase.RUNNING),
    **dict.fromkeys(("PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING"), Phase.ENDING),
    **dict.fromkeys(("STOPPED", "SUSPENDED", "TERMINATED"), Phase.STOPPED),
}
# By the type of the operation that records it, the likeliest first.
_ENDS = {
    "compute.instances.preempted": "GCP took the spot VM back",
    "compute.instances.hostError": "the VM's host failed",
    "compute.instances.terminateOnHostMaintenance": "GCP stopped the VM to maintain its host",
    "compute.instances.deferredDelete": "the VM reached its `run_duration`",
    **dict.fromkeys(("stop", "suspend", "delete"), "the VM was ended through GCP's API"),
}


@dataclass(frozen=True)
class GcpInstances(Instances):
    api: Api
    market: PriceCatalog
    installation: str
    _in_repair: set[str] = field(default_factory=set)

    async def create(self, launch: Launch, call: Json, script: str) -> list[InstanceStatus]:
        metadata = {"items": [{"key": "startup-script", "value": script}]}
        folder = f"projects/{await self.api.project()}/zones/{launch.offer.zone}/instances"
        bodies = (call | {"name": name, "metadata": metadata} for name in launch.names)
        return await all_of(self._insert(folder, body) for body in bodies)

    async def find(self, region: str, launch_key: str | None) -> list[InstanceStatus]:
        zones = (await self.market.zones()).get(region, ())
        lists = (self._list(f"~/zones/{zone}/instances", launch_key) for zone in zones)
        return [each for found in await asyncio.gather(*lists) for each in found]

    async def describe(self, region: str, ids: Sequence[str]) -> dict[str, InstanceStatus]:
        lists = await asyncio.gather(*map(self._list, {id.rpartition("/")[0] for id in ids}))
        listed = {each.machine.id: each for found in lists for each in found}

        async def look(id: str) -> InstanceStatus:
            return await self._explained(listed.get(id) or await self._get(id))

        return dict(zip(ids, await asyncio.gather(*map(look, ids)), strict=True))

    async def delete(self, region: str, ids: Sequence[str]) -> None:
        await all_of(map(self._delete, ids))

    async def start(self, machine: Machine) -> None:
        await self.api.change("POST", f"{machine.id}/start")

    async def fault(self, machine: Machine) -> str | None:
        return "GCP is repairing its host" if machine.id in self._in_repair else None

    async def _delete(self, id: str) -> None:
        with suppress(NotFoundError, NotReadyError):  # the caller asks until it is gone
            await self.api.change("DELETE", id)

    async def _insert(self, folder: str, body: Json) -> InstanceStatus:
        id = f"{folder}/{body['name']}"
        token = str(uuid.uuid5(uuid.NAMESPACE_URL, id))
        with suppress(ExistsError):
            operation = await self.api.call("POST", folder, body, requestId=token)
            # A place in the queue counts as a machine, so that a cancel can take it out.
            while body["scheduling"]["provisioningModel"] == "FLEX_START":
                if operation["status"] == "DONE":
                    break
                if (seen := await self._get(id)).phase is not Phase.DELETED:
                    return seen
                await asyncio.sleep(1)
                operation = await self.api.follow(operation, wait=False)
            await self.api.finish(operation)
        return await self._get(id)

    async def _list(self, folder: str, launch_key: str | None = None) -> list[InstanceStatus]:
        labels = {INSTALLATION_TAG: self.installation, LAUNCH_TAG: launch_key}
        wanted = " ".join(f'(labels.{key} = "{value}")' for key, value in labels.items() if value)
        found = await self.api.pages(folder, filter=wanted, fields=_FIELDS)
        return [self._sighting(instance) for instance in found]

    async def _get(self, id: str) -> InstanceStatus:
        """Unlike a list, this is proof."""
        try:
            return self._sighting(await self.api.call("GET", id, fields=_FIELDS))
        except NotFoundError:
            self._in_repair.discard(id)
            return InstanceStatus(_machine(id), Phase.DELETED, reason="GCP no longer has the VM")

    async def _explained(self, seen: InstanceStatus) -> InstanceStatus:
        """A VM does not say why it ended. The zone's operations do."""
        if seen.phase in (Phase.STARTING, Phase.RUNNING):
            return seen
        id = seen.machine.id
        with suppress(ProviderError):
            operations = await self.api.pages(
                f"{id.rpartition('/instances/')[0]}/operations",
                filter=f'targetLink = "{_LINK}{id}"',
                fields="operationType",
            )
            happened = {operation["operationType"] for operation in operations}
            if reason := next((why for kind, why in _ENDS.items() if kind in happened), None):
                return replace(seen, reason=reason)
        if seen.phase is Phase.STOPPED:
            return replace(seen, reason="the machine shut itself down", ended_itself=True)
        return seen

    def _sighting(self, instance: Json) -> InstanceStatus:
        id, status = path_of(instance["selfLink"]), instance["status"]
        (self._in_repair.add if status == "REPAIRING" else self._in_repair.discard)(id)
        interface = (instance.get("networkInterfaces") or [{}])[0]
        public = (interface.get("accessConfigs") or [{}])[0].get("natIP")
        # A status that is new to us proves no end.
        phase = _PHASES.get(status, Phase.RUNNING)
        return InstanceStatus(_machine(id), phase, public, interface.get("networkIP"))


def _machine(id: str) -> Machine:
    zone = id.split("/")[3]
    return Machine(name_of(id), id, "gcp", zone.rpartition("-")[0])
