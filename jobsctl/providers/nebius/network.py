"""Finds or creates the subnet and security groups of a launch."""

import hashlib
from dataclasses import dataclass
from functools import partial

from jobsctl.providers.base import LaunchRequest
from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.nebius.api import Api, id_of
from jobsctl.providers.nebius.config import NebiusConfig
from jobsctl.providers.vm.instances import INSTALLATION_TAG
from jobsctl.providers.vm.settings import for_task
from jobsctl.spec import Candidate

# A rule takes no range, only a few single ports.
_PORTS_PER_RULE = 8
_MAX_PORTS = 128


def ports_of(candidate: Candidate) -> tuple[int, ...]:
    """Expand `ports` into single ports, as Nebius has no ranges."""
    ranges = (text.partition("-") for text in candidate.ports)
    ports = {p for first, _, last in ranges for p in range(int(first), int(last or first) + 1)}
    if len(ports) > _MAX_PORTS:
        raise PermanentError(f"Nebius has no port ranges; list {_MAX_PORTS} `ports` at most")
    return tuple(sorted(ports))


@dataclass(frozen=True)
class Network:
    """A project's subnets, and this installation's security groups."""

    api: Api
    installation: str

    async def interface(self, request: LaunchRequest, project: str, subnet_id: str | None) -> Json:
        """Build the network interface for an instance's spec."""
        config = NebiusConfig.of(request.task.config)
        subnet = await self.subnet(project, subnet_id)
        network = subnet["spec"]["network_id"]
        group = partial(self._group, project, network)
        name = for_task(config.security_group_name, request.task)
        groups = [await group(name or self._name(network), (22,), is_main=True)]
        if ports := ports_of(request.candidate):  # in their own group, to open on no other job
            groups.append(await group(self._name(network, *ports), ports, is_main=False))
        interface = {
            "name": "eth0",
            "subnet_id": id_of(subnet),
            "ip_address": {},
            "security_groups": [{"id": id} for id in groups],
        }
        if not config.use_internal_ips:
            interface["public_ip_address"] = {"static": config.use_static_ip_address}
        return interface

    async def subnet(self, project: str, id: str | None) -> Json:
        """Get the subnet with that id, or else the project's oldest."""
        if id:
            return await self.api.cache.get(id, partial(self.api.call, "Subnet.Get", id=id))
        fetch = partial(self.api.list_all, "Subnet", project)
        subnets = await self.api.cache.get(("subnets", project), fetch)
        if not subnets:
            raise PermanentError(f"{project} has no subnet")
        return min(subnets, key=lambda subnet: subnet["metadata"].get("created_at", ""))

    def _name(self, *purpose: object) -> str:
        digest = hashlib.sha256(repr(purpose).encode()).hexdigest()[:12]
        return f"jobsctl-{self.installation}-{digest}"

    async def _group(
        self, project: str, network: str, name: str, ports: tuple[int, ...], is_main: bool
    ) -> str:
        ensure = partial(self._ensure_group, project, network, name, ports, is_main)
        return await self.api.cache.get(("group", project, network, name), ensure)

    async def _ensure_group(
        self, project: str, network: str, name: str, ports: tuple[int, ...], is_main: bool
    ) -> str:
        """Return the id of a security group that opens the ports. The main one joins the nodes.

        One of the user's is used as it is. Ours gets any rules that a crash has left out.
        """
        ours = {INSTALLATION_TAG: self.installation}
        for group in await self.api.list_all("SecurityGroup", project):
            if group["metadata"].get("name") == name:
                id = id_of(group)
                if not ours.items() <= group["metadata"].get("labels", {}).items():
                    return id
                break
        else:
            metadata = {"parent_id": project, "name": name, "labels": ours}
            id = await self.api.create("SecurityGroup", metadata, {"network_id": network})
        rules: dict[str, Json] = {
            f"from-port-{ports[start]}": {
                "protocol": "TCP",
                "ingress": {"destination_ports": list(ports[start : start + _PORTS_PER_RULE])},
            }
            for start in range(0, len(ports), _PORTS_PER_RULE)
        }
        if is_main:
            rules["peers"] = {"protocol": "ANY", "ingress": {"source_security_group_id": id}}
            rules["out"] = {"protocol": "ANY", "egress": {"destination_cidrs": ["0.0.0.0/0"]}}
        for label, rule in rules.items():
            metadata = {"parent_id": id, "name": label}
            await self.api.create("SecurityRule", metadata, {"access": "ALLOW", **rule})
        return id
