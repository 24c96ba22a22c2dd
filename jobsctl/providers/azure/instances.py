"""Creates, lists and deletes VMs. A machine's id is its path in lower case, as Azure's varies."""

import asyncio
import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from jobsctl.machines import Launch, Machine, RefusalKind
from jobsctl.providers.azure.api import Api, root
from jobsctl.providers.azure.errors import from_reply
from jobsctl.providers.azure.identity import with_release
from jobsctl.providers.errors import RefusedError, all_of
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.boot import check_fits
from jobsctl.providers.vm.instances import Instances, InstanceStatus, Phase
from jobsctl.providers.vm.labels import INSTALLATION_TAG

_MACHINES = "providers/Microsoft.Compute/virtualMachines"
_CUSTOM_DATA_BYTES = 65535


@dataclass(frozen=True)
class AzureInstances(Instances):
    unlisted_seconds = 60

    api: Api
    installation: str
    metadata_url: str
    # Created, and not yet read back. Until then "not found" may be a stale answer.
    _unseen: set[str] = field(default_factory=set)

    async def create(self, launch: Launch, call: Json, script: str) -> list[InstanceStatus]:
        """A lack of capacity may show only later, in a VM's status."""
        ids = (f"{call['group']}/{_MACHINES}/{name}".lower() for name in launch.names)
        return await all_of(self._create(launch.offer.region, id, call, script) for id in ids)

    async def find(self, region: str, launch_key: str | None) -> list[InstanceStatus]:
        """In every resource group: the config may have named another since."""
        listed = [
            _sighting(region, vm)
            for vm in await self.api.pages(f"{root()}/{_MACHINES}")
            if vm["location"].lower() == region
            and (vm.get("tags") or {}).get(INSTALLATION_TAG) == self.installation
        ]
        return [each for each in listed if launch_key in (None, each.machine.launch_key)]

    async def describe(self, region: str, ids: Sequence[str]) -> dict[str, InstanceStatus]:
        seen = await asyncio.gather(*(self._look(region, id) for id in ids))
        return {each.machine.id: each for each in seen if each}

    async def delete(self, region: str, ids: Sequence[str]) -> None:
        await all_of(map(self._delete, ids))

    async def start(self, machine: Machine) -> None:
        await self.api.post(f"{machine.id}/start")

    async def _delete(self, id: str) -> None:
        await self.api.delete(id, forceDeletion="true")
        self._unseen.discard(id)

    async def _create(self, region: str, id: str, call: Json, script: str) -> InstanceStatus:
        if "identity" in (body := call["machine"]):
            script = with_release(script, id, call["keeps_disk"], self.metadata_url)
        check_fits(script, _CUSTOM_DATA_BYTES)
        machine = _machine(region, id)
        system = body["properties"]["osProfile"] | {
            "computerName": machine.name,
            "customData": base64.b64encode(script.encode()).decode(),
        }
        body = body | {"properties": body["properties"] | {"osProfile": system}}
        if await self.api.put(id, body, {"If-None-Match": "*"}):
            self._unseen.add(id)
        return InstanceStatus(machine, Phase.STARTING)

    async def _look(self, region: str, id: str) -> InstanceStatus | None:
        if not (vm := await self.api.get(id, **{"$expand": "instanceView"})):
            gone = InstanceStatus(
                _machine(region, id), Phase.DELETED, reason="the VM was evicted or deleted"
            )
            return None if id in self._unseen else gone
        self._unseen.discard(id)
        seen = _sighting(region, vm)
        return await self._with_addresses(seen, vm) if seen.phase is Phase.RUNNING else seen

    async def _with_addresses(self, seen: InstanceStatus, vm: Json) -> InstanceStatus:
        interfaces = vm["properties"]["networkProfile"].get("networkInterfaces")
        if not (interface := interfaces and await self.api.get(interfaces[0]["id"])):
            return replace(seen, phase=Phase.STARTING)
        own = interface["properties"]["ipConfigurations"][0]["properties"]
        public = own.get("publicIPAddress") and await self.api.get(own["publicIPAddress"]["id"])
        address = public["properties"].get("ipAddress") if public else None
        if own.get("publicIPAddress") and not address:  # a running machine is not looked up again
            return replace(seen, phase=Phase.STARTING)
        return replace(seen, public_address=address, private_address=own.get("privateIPAddress"))


def _machine(region: str, id: str) -> Machine:
    return Machine(id.rpartition("/")[2], id, "azure", region)


def _sighting(region: str, vm: Json) -> InstanceStatus:
    """A listing has no power states, so all that is not being deleted is STARTING there."""
    machine, operation = _machine(region, vm["id"].lower()), vm["properties"]["provisioningState"]
    statuses = vm["properties"].get("instanceView", {}).get("statuses", ())
    by_kind = {status["code"].partition("/")[0]: status for status in statuses}
    power = by_kind.get("PowerState", {}).get("code", "").partition("/")[2]
    if operation == "Deleting":
        return InstanceStatus(machine, Phase.ENDING, reason="the VM was evicted or deleted")
    if power == "running":
        return InstanceStatus(machine, Phase.RUNNING)
    if power in ("stopping", "deallocating"):
        return InstanceStatus(machine, Phase.ENDING, reason="the VM was stopped")
    if operation == "Failed" and (failure := by_kind.get("ProvisioningState")):
        error = from_reply(400, failure["code"].rpartition("/")[2], failure.get("message", ""))
        refusal = error.kind if isinstance(error, RefusedError) else RefusalKind.CAPACITY
        return InstanceStatus(machine, Phase.STOPPED, reason=str(error), refusal=refusal)
    # A VM that is being created or started passes through "stopped" too.
    if operation == "Succeeded" and power in ("stopped", "deallocated"):
        return InstanceStatus(
            machine, Phase.STOPPED, reason="the VM was stopped", ended_itself=True
        )
    return InstanceStatus(machine, Phase.STARTING)
