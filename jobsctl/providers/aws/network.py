"""The subnet, security groups and network interfaces of a launch."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.providers.aws.api import Api, filters, tags
from jobsctl.providers.aws.config import AwsConfig
from jobsctl.providers.base import LaunchRequest
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.errors import CapacityError, PermanentError
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.labels import INSTALLATION_TAG
from jobsctl.providers.vm.settings import by_glob


@dataclass(frozen=True)
class Network:
    api: Api
    memo: SingleFlight
    installation: str

    async def interfaces(self, request: LaunchRequest, shape: Shape) -> list[Json]:
        config, offer, ports = (
            AwsConfig.of(request.task.config),
            request.offer,
            request.candidate.ports,
        )
        subnet = await self._subnet(offer.region, offer.zone, config)
        name = by_glob(config.security_group_name, request.task) or f"jobsctl-{self.installation}"
        group = partial(self._group, offer.region, subnet["VpcId"])
        groups = [await group(name, ("22",), True)]
        if ports:  # in a group of their own, so that they open on no other job's machines
            digest = hashlib.sha256(" ".join(sorted(ports)).encode()).hexdigest()[:12]
            groups.append(await group(f"jobsctl-{self.installation}-ports-{digest}", ports, False))

        common = {"SubnetId": subnet["SubnetId"], "Groups": groups, "DeleteOnTermination": True}
        efa = shape.fabric_ports if request.candidate.network_tier == "best" else 0
        first = common | {"DeviceIndex": 0} | ({"InterfaceType": "efa"} if efa else {})
        # EC2 gives a public address only to an instance that has a single interface.
        if efa < 2 or not config.use_internal_ips:
            return [first | {"AssociatePublicIpAddress": not config.use_internal_ips}]
        others = common | {"DeviceIndex": 1, "InterfaceType": "efa-only"}
        return [first, *(others | {"NetworkCardIndex": card} for card in range(1, efa))]

    async def subnets(self, region: str, config: AwsConfig) -> list[Json]:
        vpcs = (config.vpc_name,) if config.vpc_name else config.vpc_names
        find = partial(self._find_subnets, region, vpcs, config.subnet_names)
        return await self.memo.get(("subnets", region, vpcs, config.subnet_names), find)

    async def _subnet(self, region: str, zone: str | None, config: AwsConfig) -> Json:
        here = [
            subnet
            for subnet in await self.subnets(region, config)
            if zone in (None, subnet["AvailabilityZone"], subnet.get("AvailabilityZoneId"))
        ]
        if not here:
            raise CapacityError(f"the VPC has no subnet in {zone}")
        # Only a subnet that hands out public addresses is likely to have a route for them.
        return min(
            here,
            key=lambda s: (s.get("MapPublicIpOnLaunch") == config.use_internal_ips, s["SubnetId"]),
        )

    async def _find_subnets(
        self, region: str, vpc_names: Sequence[str], names: Sequence[str]
    ) -> list[Json]:
        wanted: dict[str, str | Sequence[str]] = {"tag:Name": names} if names else {}
        if vpc_names or not names:
            wanted["vpc-id"] = await self._vpc(region, vpc_names)
        subnets = await self.api.pages(
            "ec2", region, "DescribeSubnets", "Subnets", Filters=filters(wanted)
        )
        if not subnets:
            raise PermanentError(f"{region} has no subnet {' or '.join(names) or 'in the VPC'}")
        return subnets

    async def _vpc(self, region: str, names: Sequence[str]) -> str:
        for wanted in [{"tag:Name": name} for name in names] or [{"is-default": "true"}]:
            vpcs = await self.api.pages(
                "ec2", region, "DescribeVpcs", "Vpcs", Filters=filters({**wanted})
            )
            if len(vpcs) > 1:
                raise PermanentError(f"{region} has several VPCs named {wanted['tag:Name']}")
            if vpcs:
                return str(vpcs[0]["VpcId"])
        if names:
            raise PermanentError(f"{region} has no VPC named {' or '.join(names)}")
        raise PermanentError(f"{region} has no default VPC; set `aws.vpc_name`")

    async def _group(
        self, region: str, vpc: str, name: str, ports: Sequence[str], joins_nodes: bool
    ) -> str:
        make = partial(self._make_group, region, vpc, name, ports, joins_nodes)
        return await self.memo.get(("group", vpc, name), make)

    async def _make_group(
        self, region: str, vpc: str, name: str, ports: Sequence[str], joins_nodes: bool
    ) -> str:
        """A group that is not ours is used as it is. Ours is completed, as after a crash."""
        ours = tags({INSTALLATION_TAG: self.installation})
        found = await self.api.pages(
            *("ec2", region, "DescribeSecurityGroups", "SecurityGroups"),
            Filters=filters({"vpc-id": vpc, "group-name": name}),
        )
        if found and ours[0] not in found[0].get("Tags", ()):
            return str(found[0]["GroupId"])
        group = found[0] if found else await self._create_group(region, vpc, name, ours)
        rules = [("Ingress", _from_anywhere(each)) for each in ports]
        if joins_nodes:  # EFA needs the group named in both directions
            own = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group["GroupId"]}]}
            rules += [("Ingress", own), ("Egress", own)]
        for direction, rule in rules:
            await self.api.call_unless(
                *("InvalidPermission.Duplicate", "ec2", region),
                f"AuthorizeSecurityGroup{direction}",
                GroupId=group["GroupId"],
                IpPermissions=[rule],
            )
        return str(group["GroupId"])

    async def _create_group(self, region: str, vpc: str, name: str, ours: list[Json]) -> Json:
        group = await self.api.call_unless(
            *("InvalidGroup.Duplicate", "ec2", region, "CreateSecurityGroup"),
            GroupName=name,
            Description="For the machines of jobsctl",
            VpcId=vpc,
            TagSpecifications=[{"ResourceType": "security-group", "Tags": ours}],
        )
        if not group:
            raise CapacityError(f"the security group {name} is not listed yet")
        return group


def _from_anywhere(ports: str) -> Json:
    first, _, last = ports.partition("-")
    return {
        "IpProtocol": "tcp",
        "FromPort": int(first),
        "ToPort": int(last or first),
        "IpRanges": [{"CidrIp": "0.0.0.0/0"}],
    }
