"""What a launch's machines stand in: a resource group, a subnet and a security group."""

import asyncio
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.providers.azure.api import Api, root
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.providers.base import LaunchRequest
from jobsctl.providers.errors import CapacityError, PermanentError
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.labels import INSTALLATION_TAG

_NETWORK = "providers/Microsoft.Network"
_OWN_NETWORK = {
    "addressSpace": {"addressPrefixes": ["10.146.0.0/16"]},
    "subnets": [{"name": "machines", "properties": {"addressPrefix": "10.146.0.0/16"}}],
}
_SERVICE_SUBNET = re.compile(r"(Gateway|RouteServer|Azure\w+)Subnet")
_PAUSES = (0.2, 1, 2, 2, 5, 5, 5, 10, 10)


def check_network(config: AzureConfig) -> None:
    if config.use_internal_ips and not config.vpc_name:
        raise PermanentError("`azure.use_internal_ips` takes `azure.vpc_name`")
    if not re.fullmatch(r"[\w().-]*[\w()-]", config.resource_group_vm or "any"):
        raise PermanentError(f"{config.resource_group_vm} is not the name of a resource group")


@dataclass(frozen=True)
class Network:
    api: Api
    memo: SingleFlight
    installation: str

    async def group(self, region: str, config: AzureConfig) -> str:
        """The path of the resource group, which is made unless it is the user's."""
        groups = f"{root()}/resourceGroups"
        if not config.resource_group_vm:
            return await self._provide(f"{groups}/{self._name(region)}", region, {})
        path = f"{groups}/{config.resource_group_vm}"
        if not await self.memo.get(path, partial(self.api.get, path), seconds=10):
            raise PermanentError(
                f"there is no resource group {config.resource_group_vm}; run"
                f" `az group create --name {config.resource_group_vm} --location {region}`"
            )
        return path

    async def profile(self, group: str, request: LaunchRequest) -> Json:
        """The interface and its address are made by the VM's own call, and deleted with it."""
        config, region = AzureConfig.of(request.task.config), request.offer.region
        addresses: Json = {"subnet": {"id": await self._subnet(group, region, config)}}
        if not config.use_internal_ips:
            addresses["publicIPAddressConfiguration"] = {
                "name": "public",
                "sku": {"name": "Standard"},
                "properties": {"deleteOption": "Delete", "publicIPAllocationMethod": "Static"},
            }
        firewall = await self._security_group(group, region, request.candidate.ports)
        interface = {
            "primary": True,
            "deleteOption": "Delete",
            "networkSecurityGroup": {"id": firewall},
            "ipConfigurations": [{"name": "primary", "properties": addresses}],
        }
        return {
            "networkApiVersion": "2020-11-01",
            "networkInterfaceConfigurations": [{"name": "primary", "properties": interface}],
        }

    async def subnets_of(self, network_name: str) -> dict[str, str]:
        """By region, the first subnet that takes VMs in the user's network of that name."""
        path = f"{root()}/{_NETWORK}/virtualNetworks"
        subnets: dict[str, str] = {}
        for network in await self.memo.get(path, partial(self.api.pages, path), seconds=60):
            if network["name"].lower() != network_name.lower():
                continue
            if (region := network["location"]) in subnets:
                raise PermanentError(f"{region} has several networks named {network_name}")
            if usable := list(filter(_takes_machines, network["properties"].get("subnets", ()))):
                subnets[region] = usable[0]["id"]
        if not subnets:
            raise PermanentError(f"there is no network {network_name} with a subnet for VMs")
        return subnets

    async def _subnet(self, group: str, region: str, config: AzureConfig) -> str:
        if not config.vpc_name:
            path = f"{group}/{_NETWORK}/virtualNetworks/{self._name(region)}"
            await self._provide(path, region, {"properties": _OWN_NETWORK})
            return f"{path}/subnets/machines"
        if subnet := (await self.subnets_of(config.vpc_name)).get(region):
            return subnet
        raise PermanentError(f"{region} has no network {config.vpc_name}")

    async def _security_group(self, group: str, region: str, ports: Sequence[str]) -> str:
        """One for each set of ports, so that they open on no other job's machines."""
        ranges = _without_overlaps(["22", *ports])
        digest = hashlib.sha256(" ".join(ranges).encode()).hexdigest()[:12]
        rule = {
            "priority": 1000,
            "direction": "Inbound",
            "access": "Allow",
            "protocol": "Tcp",
            "sourceAddressPrefix": "*",
            "sourcePortRange": "*",
            "destinationAddressPrefix": "*",
            "destinationPortRanges": ranges,
        }
        path = f"{group}/{_NETWORK}/networkSecurityGroups/{self._name(region)}-{digest}"
        rules = [{"name": "ssh-and-ports", "properties": rule}]
        return await self._provide(path, region, {"properties": {"securityRules": rules}})

    def _name(self, region: str) -> str:
        return f"jobsctl-{self.installation}-{region}"

    async def _provide(self, path: str, region: str, body: Json) -> str:
        marked = {"location": region, "tags": {INSTALLATION_TAG: self.installation}, **body}
        await self.memo.get(path, partial(self._make, path, marked))
        return path

    async def _make(self, path: str, body: Json) -> None:
        found = await self.api.get(path)
        if _state(found) in (None, "Failed"):
            found = await self.api.put(path, body)
        for pause in _PAUSES:
            if _state(found) == "Succeeded":
                return
            await asyncio.sleep(pause)
            found = await self.api.get(path)
        raise CapacityError(f"{path.rpartition('/')[2]} is not ready: {_state(found)}")


def _state(resource: Json | None) -> str | None:
    return str(resource["properties"]["provisioningState"]) if resource else None


def _takes_machines(subnet: Json) -> bool:
    return not (
        _SERVICE_SUBNET.fullmatch(subnet["name"]) or subnet["properties"].get("delegations")
    )


def _without_overlaps(ranges: Sequence[str]) -> list[str]:
    """Azure refuses a rule that names a port twice."""
    merged: list[list[int]] = []
    for first, last in sorted((int(r.split("-")[0]), int(r.split("-")[-1])) for r in ranges):
        if merged and first <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    return [str(first) if first == last else f"{first}-{last}" for first, last in merged]
