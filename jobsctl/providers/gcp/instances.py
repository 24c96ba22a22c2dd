"""Creates, lists and deletes Compute Engine VMs. An id is a path, with the project and zone."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from jobsctl.machines import Launch, Machine
from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import ProviderError, all_of
from jobsctl.providers.gcp.api import Api, name_of, path_of
from jobsctl.providers.gcp.catalog import PriceCatalog
from jobsctl.providers.gcp.errors import NotReadyError
from jobsctl.providers.vm.api import AlreadyExistsError, NotFoundError
from jobsctl.providers.vm.instances import (
    INSTALLATION_TAG,
    LAUNCH_TAG,
    Instances,
    InstanceStatus,
    Phase,
)

_FIELDS = "selfLink,status,networkInterfaces"
_SELF_LINK_PREFIX = "https://www.googleapis.com/compute/v1/"
_PHASES = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), Phase.STARTING),
    # One in repair may come back with its processes.
    **dict.fromkeys(("RUNNING", "REPAIRING"), Phase.RUNNING),
    **dict.fromkeys(("PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING"), Phase.STOPPING),
    **dict.fromkeys(("STOPPED", "SUSPENDED", "TERMINATED"), Phase.STOPPED),
}
# By the type of the operation that records it, the likeliest first.
_END_REASONS = {
    "compute.instances.preempted": "GCP took the spot VM back",
    "compute.instances.hostError": "the VM's host failed",
    "compute.instances.terminateOnHostMaintenance": "GCP stopped the VM to maintain its host",
    "compute.instances.deferredDelete": "the VM reached its `run_duration`",
    **dict.fromkeys(("stop", "suspend", "delete"), "the VM was ended through GCP's API"),
}


@dataclass(frozen=True)
class GcpInstances(Instances):
    """This installation's Compute Engine VMs."""

    api: Api
    catalog: PriceCatalog
    installation: str
    _in_repair: set[str] = field(default_factory=set)

    async def create(self, launch: Launch, call: Json, script: str) -> list[InstanceStatus]:
        metadata = {"items": [{"key": "startup-script", "value": script}]}
        collection = f"projects/{await self.api.project()}/zones/{launch.offer.zone}/instances"
        bodies = (call | {"name": name, "metadata": metadata} for name in launch.names)
        return await all_of(self._insert(collection, body) for body in bodies)

    async def find(self, region: str, launch_key: str | None) -> list[InstanceStatus]:
        zones = (await self.catalog.zones()).get(region, ())
        lists = (self._list(f"~/zones/{zone}/instances", launch_key) for zone in zones)
        return [each for found in await asyncio.gather(*lists) for each in found]

    async def describe(self, region: str, ids: Sequence[str]) -> dict[str, InstanceStatus]:
        lists = await asyncio.gather(*map(self._list, {id.rpartition("/")[0] for id in ids}))
        listed = {each.machine.id: each for found in lists for each in found}

        async def status_of(id: str) -> InstanceStatus:
            return await self._with_reason(listed.get(id) or await self._get(id))

        return dict(zip(ids, await asyncio.gather(*map(status_of, ids)), strict=True))

    async def delete(self, region: str, ids: Sequence[str]) -> None:
        await all_of(map(self._delete, ids))

    async def start(self, machine: Machine) -> None:
        await self.api.call_and_wait("POST", f"{machine.id}/start")

    async def health_problem(self, machine: Machine) -> str | None:
        return "GCP is repairing its host" if machine.id in self._in_repair else None

    async def _delete(self, id: str) -> None:
        with suppress(NotFoundError, NotReadyError):  # the caller retries until it is gone
            await self.api.call_and_wait("DELETE", id)

    async def _insert(self, collection: str, body: Json) -> InstanceStatus:
        id = f"{collection}/{body['name']}"
        token = str(uuid.uuid5(uuid.NAMESPACE_URL, id))
        with suppress(AlreadyExistsError):
            operation = await self.api.call("POST", collection, body, requestId=token)
            # A queued request counts as a machine, so that a cancel can delete it.
            while body["scheduling"]["provisioningModel"] == "FLEX_START":
                if operation["status"] == "DONE":
                    break
                if (status := await self._get(id)).phase is not Phase.DELETED:
                    return status
                await asyncio.sleep(1)
                operation = await self.api.poll(operation, wait=False)
            await self.api.wait_for(operation)
        return await self._get(id)

    async def _list(self, collection: str, launch_key: str | None = None) -> list[InstanceStatus]:
        labels = {INSTALLATION_TAG: self.installation, LAUNCH_TAG: launch_key}
        wanted = " ".join(f'(labels.{key} = "{value}")' for key, value in labels.items() if value)
        found = await self.api.pages(collection, filter=wanted, fields=_FIELDS)
        return [self._status_of(instance) for instance in found]

    async def _get(self, id: str) -> InstanceStatus:
        """Get one VM. Unlike its absence from a list, a 404 proves that it is gone."""
        try:
            return self._status_of(await self.api.call("GET", id, fields=_FIELDS))
        except NotFoundError:
            self._in_repair.discard(id)
            return InstanceStatus(_machine(id), Phase.DELETED, reason="GCP no longer has the VM")

    async def _with_reason(self, status: InstanceStatus) -> InstanceStatus:
        """Add why the VM ended, which only the zone's operations record."""
        if status.phase in (Phase.STARTING, Phase.RUNNING):
            return status
        id = status.machine.id
        with suppress(ProviderError):
            operations = await self.api.pages(
                f"{id.rpartition('/instances/')[0]}/operations",
                filter=f'targetLink = "{_SELF_LINK_PREFIX}{id}"',
                fields="operationType",
            )
            happened = {operation["operationType"] for operation in operations}
            if reason := next(
                (why for kind, why in _END_REASONS.items() if kind in happened), None
            ):
                return replace(status, reason=reason)
        if status.phase is Phase.STOPPED:
            return replace(status, reason="the machine shut itself down", ended_itself=True)
        return status

    def _status_of(self, instance: Json) -> InstanceStatus:
        id, status = path_of(instance["selfLink"]), instance["status"]
        self._in_repair.discard(id)
        if status == "REPAIRING":
            self._in_repair.add(id)
        interface = (instance.get("networkInterfaces") or [{}])[0]
        public = (interface.get("accessConfigs") or [{}])[0].get("natIP")
        # An unknown status is no proof that it has stopped.
        phase = _PHASES.get(status, Phase.RUNNING)
        return InstanceStatus(_machine(id), phase, public, interface.get("networkIP"))


def _machine(id: str) -> Machine:
    zone = id.split("/")[3]
    return Machine(name_of(id), id, "gcp", zone.rpartition("-")[0])
