"""What `jobsctl check` says of an AWS account. It changes nothing there."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from jobsctl.providers.aws.api import Api, tags
from jobsctl.providers.aws.catalog import PRICE_LIST_REGION, SHIPPED_REGION, PriceCatalog
from jobsctl.providers.aws.config import AwsConfig
from jobsctl.providers.aws.errors import DENIED, code_of
from jobsctl.providers.aws.images import parameter
from jobsctl.providers.aws.network import Network
from jobsctl.providers.errors import ProviderError
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.labels import INSTALLATION_TAG
from jobsctl.views import Finding

_READS = (
    *("Instances", "InstanceStatus", "InstanceTypes", "InstanceTypeOfferings"),
    *("SpotPriceHistory", "Images", "SecurityGroups"),
)


@dataclass(frozen=True)
class Checks:
    api: Api
    market: PriceCatalog
    network: Network

    async def run(self, config: AwsConfig) -> list[Finding]:
        identity, regions = await self.api.identity(), await self.market.regions()
        regions = [region for region in regions if region in (config.allowed_regions or regions)]
        subnets = await asyncio.gather(
            *(self.network.subnets(region, config) for region in regions), return_exceptions=True
        )
        usable = {r: s for r, s in zip(regions, subnets, strict=True) if isinstance(s, list)}
        if not usable:
            why = str(subnets[0]) if subnets else "the account has none of `allowed_regions`"
            return [Finding(False, why)]
        region = SHIPPED_REGION if SHIPPED_REGION in usable else next(iter(usable))
        if lacking := await self._lacking(region, usable[region][0], config):
            return [Finding(False, f"{problem} (tried in {region})") for problem in lacking]
        findings = [Finding(True, f"{identity['Arn']} can launch in {', '.join(usable)}")]
        findings += [Finding(False, str(s)) for s in subnets if isinstance(s, Exception)]
        prices = self.api.call(
            "pricing", PRICE_LIST_REGION, "GetProducts", ServiceCode="AmazonEC2", MaxResults=1
        )
        if problem := await _problem(prices):
            findings.append(Finding(False, f"on-demand prices are not up to date: {problem}"))
        return findings

    async def _lacking(self, region: str, subnet: Json, config: AwsConfig) -> list[str]:
        ours = tags({INSTALLATION_TAG: self.network.installation, **config.labels})
        trials: dict[str, Json] = {f"Describe{what}": {} for what in _READS}
        if config.specific_reservations or config.prioritize_reservations:
            trials["DescribeCapacityReservations"] = {}
        if not config.security_group_name:
            trials["CreateSecurityGroup"] = {
                "GroupName": "jobsctl-trial",
                "Description": "never made",
                "VpcId": subnet["VpcId"],
                "TagSpecifications": [{"ResourceType": "security-group", "Tags": ours}],
            }
        problems = []
        try:
            image = await self.api.call(
                "ssm", region, "GetParameter", Name=parameter(False, "2404", False)
            )
            trials["RunInstances"] = {
                "ImageId": image["Parameter"]["Value"],
                "InstanceType": "m6i.large",
                "SubnetId": subnet["SubnetId"],
                "MinCount": 1,
                "MaxCount": 1,
                "MetadataOptions": {"HttpTokens": "required"},
                "TagSpecifications": [{"ResourceType": "instance", "Tags": ours}],
            }
        except ProviderError as error:
            problems.append(str(error))
        calls = (self.api.call("ec2", region, a, DryRun=True, **r) for a, r in trials.items())
        return problems + list(filter(None, await asyncio.gather(*map(_problem, calls))))


async def _problem(call: Awaitable[Json]) -> str | None:
    """A dry run that is allowed fails too, with another code."""
    try:
        await call
    except ProviderError as error:
        if code_of(error) in DENIED or not code_of(error):
            return str(error)
    return None
