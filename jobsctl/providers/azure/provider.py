"""Azure, in the terms that all clouds of virtual machines share."""

import asyncio
import re
from collections.abc import Sequence

from jobsctl.machines import Launch, Machine, Offer
from jobsctl.providers.azure import identity
from jobsctl.providers.azure.api import Api, subscription
from jobsctl.providers.azure.catalog import PriceCatalog
from jobsctl.providers.azure.checks import check_subscription
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.providers.azure.images import check_storage, storage_profile
from jobsctl.providers.azure.instances import AzureInstances
from jobsctl.providers.azure.network import Network, check_network
from jobsctl.providers.base import Context, LaunchRequest
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.labels import user_labels
from jobsctl.providers.vm.provider import VmProvider
from jobsctl.providers.vm.settings import honoured
from jobsctl.spec import Candidate, Config, TaskSpec
from jobsctl.views import Finding

# With no highest price, only a lack of capacity evicts. By default an evicted VM keeps its disk.
_SPOT = {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": -1}}
_ADMIN = "azureuser"


class AzureProvider(VmProvider):
    cloud = "azure"
    display_name = "Azure"
    honours = honoured(cloud, "vpc_name", "resource_group_vm")
    credential_env_vars = (
        "AZURE_SUBSCRIPTION_ID",
        "AZURE_TENANT_ID",
        "AZURE_CLIENT_ID",
        "AZURE_CONFIG_DIR",
    )
    account_variable = "AZURE_SUBSCRIPTION_ID"
    notice_source = "azure"
    api: Api

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.api = api = Api()
        self.instances = AzureInstances(
            api, context.installation, self.agent_options().metadata_url
        )
        self._market = PriceCatalog(api, self.prices, self.memo)
        self._network = Network(api, self.memo, context.installation)

    async def examine(self, config: Config) -> Sequence[Finding]:
        return await check_subscription(
            self.api, self._market, self._network, AzureConfig.of(config)
        )

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        if candidate.zone:
            raise PermanentError("jobsctl does not choose zones on Azure; name only a region")
        check_storage(candidate)
        check_network(AzureConfig.of(task.config))
        identity.check_identity(task)
        for key in user_labels(AzureConfig.of(task.config), candidate):
            if barred := re.search(r"[<>%&\\?/]", key):
                raise PermanentError(f"Azure allows no {barred[0]} in the label {key}")
        offers = await super().offers(task, candidate)
        if name := AzureConfig.of(task.config).vpc_name:
            regions = await self._network.subnets_of(name)
            if not (offers := [offer for offer in offers if offer.region in regions]):
                raise PermanentError(f"the network {name} is only in {', '.join(regions)}")
        return offers

    async def launch(self, launch: Launch) -> Sequence[Machine]:
        machines = await super().launch(launch)
        # Not in `create`, which a repeat skips when it finds its machines.
        await asyncio.gather(*(identity.allow_release(self.api, each.id) for each in machines))
        return machines

    def identity_reaches(self, task: TaskSpec, bucket_url: str) -> bool:
        return ".blob.core.windows.net/" in bucket_url and bool(identity.named_identity(task))

    async def catalogs(self, candidate: Candidate, regions: set[str] | None) -> Sequence[Catalog]:
        return await self._market.catalogs(candidate, regions)

    async def compose(self, request: LaunchRequest, shape: Shape, stops: bool) -> Json:
        region = request.offer.region
        group = await self._network.group(region, AzureConfig.of(request.task.config))
        machine: Json = {
            "location": region,
            "tags": self.labels(request),
            "properties": {
                "hardwareProfile": {"vmSize": shape.name},
                "storageProfile": storage_profile(region, request.candidate, shape),
                "networkProfile": await self._network.profile(group, request),
                "osProfile": _os_profile(),
                **(_SPOT if request.offer.spot else {}),
            },
        }
        if managed := identity.identity_for(request.task, group):
            machine["identity"] = managed
        return {"group": group, "machine": machine, "keeps_disk": stops}

    async def account(self) -> str:
        return subscription()


def _os_profile() -> Json:
    """Azure demands a key, and takes none of the controller's kind. Nobody holds this one."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = Ed25519PrivateKey.generate().public_key()
    entry = {
        "path": f"/home/{_ADMIN}/.ssh/authorized_keys",
        "keyData": key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
    }
    linux = {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [entry]}}
    return {"adminUsername": _ADMIN, "linuxConfiguration": linux}
