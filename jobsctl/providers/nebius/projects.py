"""The tenant that the credentials act in, and its project in each region."""

from collections.abc import Callable
from dataclasses import dataclass

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.nebius.api import Api, id_of
from jobsctl.providers.nebius.config import NebiusConfig
from jobsctl.providers.nebius.errors import DeniedError
from jobsctl.providers.nebius.login import Login, saved
from jobsctl.providers.vm.api import Json


@dataclass(frozen=True)
class Tenant:
    id: str
    projects: dict[str, str]  # by region


@dataclass(frozen=True)
class Projects:
    api: Api
    memo: SingleFlight
    settings: Callable[[], NebiusConfig]

    async def tenant(self) -> Tenant:
        config = self.settings()
        id, named = config.tenant_id or saved("NEBIUS_TENANT_ID.txt"), _named_projects(config)
        key = ("tenant", Login.find(), config.domain, id, *named.items())
        return await self.memo.get(key, lambda: self._find(id, named), failure_seconds=2)

    async def of(self, region: str) -> str:
        if region not in (tenant := await self.tenant()).projects:
            known = ", ".join(sorted(tenant.projects))
            raise PermanentError(f"{tenant.id} has no project in {region}, only in {known}")
        return tenant.projects[region]

    def require_same(self, of_task: NebiusConfig) -> None:
        """Machines are looked for only where the installation's config says. Others would leak."""
        ours = self.settings()
        keys = ("tenant_id", "domain")
        own = [key for key in keys if getattr(of_task, key) not in (None, getattr(ours, key))]
        if _named_projects(of_task).items() - _named_projects(ours).items():
            own.append("region_configs.REGION.project_id")
        if own:
            raise PermanentError(f"set `nebius.{own[0]}` in the controller's config, not per job")

    async def _find(self, id: str | None, named: dict[str, str]) -> Tenant:
        chosen = [await self.api.call("Project.Get", id=project) for project in named.values()]
        for region, project in zip(named, chosen, strict=True):
            if _region(project) != region:
                raise PermanentError(f"{id_of(project)} is in {_region(project)}, not in {region}")
        id = id or (chosen[0]["metadata"]["parent_id"] if chosen else await self._own_tenant())
        try:
            others = await self.api.listed("Project", id)
        except DeniedError as error:
            if not chosen:
                key = "nebius.region_configs.REGION.project_id"
                raise PermanentError(f"{error}; name a project in `{key}`") from None
            others = []
        # The oldest in a region wins, so that a new project does not move our machines.
        others.sort(key=lambda project: project["metadata"].get("created_at", ""), reverse=True)
        if not (projects := {_region(each): id_of(each) for each in others + chosen}):
            raise PermanentError(f"{id} has no project")
        return Tenant(id, projects)

    async def _own_tenant(self) -> str:
        profile = await self.api.call("Profile.Get")
        if account := profile.get("service_account_profile"):
            home = await self.api.call("Project.Get", id=account["info"]["metadata"]["parent_id"])
            return str(home["metadata"]["parent_id"])
        ids = [each["tenant_id"] for each in profile.get("user_profile", {}).get("tenants", ())]
        if len(ids) != 1:
            raise PermanentError(f"set `nebius.tenant_id`; you are in {', '.join(ids) or 'none'}")
        return str(ids[0])


def _named_projects(config: NebiusConfig) -> dict[str, str]:
    return {name: c.project_id for name, c in config.region_configs.items() if c.project_id}


def _region(project: Json) -> str:
    return str(project["spec"]["region"])
