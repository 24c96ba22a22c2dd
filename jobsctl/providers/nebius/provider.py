"""Nebius Compute, in the terms that all clouds of virtual machines share."""

import asyncio
from collections.abc import Sequence

from jobsctl.machines import Offer
from jobsctl.providers.base import Context, LaunchRequest
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.common.prices import available
from jobsctl.providers.errors import PermanentError, ProviderError, describe
from jobsctl.providers.nebius.api import Api
from jobsctl.providers.nebius.catalog import PriceCatalog, rental
from jobsctl.providers.nebius.config import NebiusConfig, NebiusRegion
from jobsctl.providers.nebius.images import boot_disk, check_images
from jobsctl.providers.nebius.instances import NebiusInstances
from jobsctl.providers.nebius.network import Network, ports_of
from jobsctl.providers.nebius.projects import Projects
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.provider import VmProvider
from jobsctl.providers.vm.settings import NO_IDENTITY, by_glob, honoured
from jobsctl.spec import Candidate, Config, TaskSpec
from jobsctl.views import Finding

_SETTINGS = (
    *("tenant_id", "domain", "region_configs"),
    *("security_group_name", "use_static_ip_address", "disk_encrypted"),
)


class NebiusProvider(VmProvider):
    cloud = "nebius"
    display_name = "Nebius"
    honours = honoured(cloud, *_SETTINGS)
    credential_env_vars = ("NEBIUS_IAM_TOKEN",)
    notice_seconds = 60  # from SIGTERM, which is all the notice there is
    api: Api

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.api = api = Api(self._own_settings)
        self._projects = Projects(api, self.memo, self._own_settings)
        self._network = Network(api, self.memo, context.installation)
        self.instances = NebiusInstances(api, self._projects, context.installation)

    async def examine(self, config: Config) -> Sequence[Finding]:
        self._projects.require_same(NebiusConfig.of(config))
        regions = (
            NebiusConfig.of(config).allowed_regions or (await self._projects.tenant()).projects
        )
        found = await asyncio.gather(
            *(self._check(r, NebiusConfig.of(config)) for r in sorted(regions))
        )
        return list(dict.fromkeys(found))

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        self._projects.require_same(NebiusConfig.of(task.config))
        check_images(candidate)
        ports_of(candidate)
        _service_account(task)
        if candidate.zone:
            raise PermanentError("Nebius has no zones; name a region")
        offers = [o for o in await super().offers(task, candidate) if not o.spot or _has_spot(o)]
        if not offers:
            raise PermanentError("no platform that fits has preemptible VMs; those with GPUs do")
        return offers

    async def catalogs(self, candidate: Candidate, regions: set[str] | None) -> Sequence[Catalog]:
        projects = (await self._projects.tenant()).projects
        usable = sorted(regions & projects.keys() or regions if regions else projects)
        return await available(map(self._catalog, usable))

    async def compose(self, request: LaunchRequest, shape: Shape, stops: bool) -> Json:
        offer, config = request.offer, NebiusConfig.of(request.task.config)
        project, local = await self._projects.of(offer.region), _local(config, offer.region)
        if local.filesystems:
            raise PermanentError("`filesystems` in `nebius.region_configs` is not supported")
        if local.fabric and request.task.num_nodes > 1:
            raise PermanentError("`fabric` in `nebius.region_configs` is not supported")
        encrypted = config.disk_encrypted if local.disk_encrypted is None else local.disk_encrypted
        return {
            "metadata": {"parent_id": project, "labels": self.labels(request)},
            "disk": boot_disk(request.candidate, offer.region, shape, encrypted),
            "spec": {
                **rental(shape.name, offer.spot),
                # By default, a VM that powers itself off is started again, and billed.
                "recovery_policy": "FAIL",
                "service_account_id": _service_account(request.task),
                "network_interfaces": [await self._network.interface(request, project, local)],
            },
        }

    async def account(self) -> str:
        return (await self._projects.tenant()).id

    def keeps_disk(self, offer: Offer, asked: bool) -> bool:
        return not offer.spot  # a stopped one is taken for preempted, and its disk is not read

    def _own_settings(self) -> NebiusConfig:
        return NebiusConfig.of(self.context.config())

    async def _catalog(self, region: str) -> Catalog:
        market = PriceCatalog(self.api, region, await self._projects.of(region))
        return await self.prices.fetched(region, None, market.rows)

    async def _check(self, region: str, config: NebiusConfig) -> Finding:
        try:
            project = await self._projects.of(region)
            await self._network.subnet(project, _local(config, region).subnet_id)
            await self.instances.find(region, None)
            catalog = await self._catalog(region)
        except (ProviderError, TimeoutError) as error:
            return Finding(False, describe(error))
        is_priced = any(row.price for rows in catalog.rows.values() for row in rows)
        remark = "" if is_priced else ", but its calculator gives no prices"
        return Finding(True, f"{region} is served by {project}{remark}")


def _local(config: NebiusConfig, region: str) -> NebiusRegion:
    return config.region_configs.get(region) or NebiusRegion()


def _has_spot(offer: Offer) -> bool:
    """Only preemptible platforms have a spot price. With no prices at all, GPUs are the sign."""
    return bool(offer.price or (offer.accelerator and not offer.on_demand_price))


def _service_account(task: TaskSpec) -> str:
    identity = by_glob(NebiusConfig.of(task.config).remote_identity, task)
    if not identity or identity in NO_IDENTITY:
        return ""
    if not identity.startswith("serviceaccount-"):
        raise PermanentError("`nebius.remote_identity` takes an id, as in serviceaccount-e00abc")
    return identity
