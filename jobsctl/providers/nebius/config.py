"""The `nebius` section of the config."""

from pydantic import Field

from jobsctl.providers.vm.config import NameByGlob, VmCloudConfig
from jobsctl.spec.base.field_types import FreeFormMap, Name
from jobsctl.spec.base.section import Section


class NebiusRegion(Section):
    """The settings for one of Nebius's regions."""

    project_id: Name | None = None
    subnet_id: Name | None = None
    fabric: Name | None = None
    disk_encrypted: bool | None = None
    filesystems: tuple[FreeFormMap, ...] = ()


class NebiusConfig(VmCloudConfig):
    """`nebius`: the tenant, and the project and network in each region."""

    tenant_id: Name | None = None
    domain: Name | None = None
    security_group_name: NameByGlob | None = None
    disk_encrypted: bool = False
    use_static_ip_address: bool = False
    use_personal_pricing: bool | None = None
    region_configs: dict[Name, NebiusRegion] = Field(default_factory=dict)
