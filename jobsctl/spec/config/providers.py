"""The config section of each provider."""

import re
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from jobsctl.spec.base.field_types import (
    IF_LIST,
    IF_MAP,
    IF_SCALAR,
    FreeForm,
    FreeFormMap,
    Labels,
    Name,
    PositiveNumber,
    Text,
    Texts,
    by_shape,
    choice,
)
from jobsctl.spec.base.section import Section
from jobsctl.spec.base.units import Gib, Seconds, TimeLimit
from jobsctl.spec.job.accelerators import OneAccelerator

_IDENTITY_KEYWORDS = ("LOCAL_CREDENTIALS", "SERVICE_ACCOUNT", "NO_UPLOAD", "NONE")


def _keyword_or_name(identity: str) -> str:
    return identity.upper() if identity.upper() in _IDENTITY_KEYWORDS else identity


def _all_or_list(value: Any) -> Any:
    if isinstance(value, str):
        return "all" if value.lower() == "all" else [value]
    return value


def _user_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise ValueError(f"expected a user's name, not {name!r}")
    return name


UserName = Annotated[Name, AfterValidator(_user_name)]
Identity = Annotated[Name, AfterValidator(_keyword_or_name)]
_BY_GLOB = by_shape("a name, or a list of `GLOB: name`")
IdentityByGlob = Annotated[
    Annotated[Identity, IF_SCALAR] | Annotated[tuple[dict[Name, Identity], ...], IF_LIST], _BY_GLOB
]
NameByGlob = Annotated[
    Annotated[Name, IF_SCALAR] | Annotated[tuple[dict[Name, Name], ...], IF_LIST], _BY_GLOB
]
IdentityByContext = Annotated[
    Annotated[Identity, IF_SCALAR] | Annotated[dict[Name, Identity], IF_MAP],
    by_shape("a name, or a map from context to name"),
]
CommandByRegion = Annotated[
    Annotated[Text, IF_SCALAR] | Annotated[dict[Name, Text | None], IF_MAP],
    by_shape("a command, or a map from region to command"),
]
AllOrNames = Annotated[
    Annotated[str, IF_SCALAR] | Annotated[tuple[Name, ...], IF_LIST],
    by_shape("a list of names, or `all`"),
    BeforeValidator(_all_or_list),
]


class ProviderConfig(Section):
    """A provider's section of the config."""

    section: ClassVar[str]

    @classmethod
    def of(cls, config: Any) -> Self:
        return cast(Self, getattr(config, cls.section))


class LocalConfig(ProviderConfig):
    """What the local provider may hand out, in place of what it finds on the machine."""

    section = "local"

    cpus: PositiveNumber | None = None
    memory: Gib | None = None
    gpus: OneAccelerator | None = None
    remote_identity: Identity | None = None


class VmCloudConfig(ProviderConfig):
    remote_identity: IdentityByGlob | None = None
    use_internal_ips: bool = False
    ssh_proxy_command: CommandByRegion | None = None
    labels: Labels = Field(
        default_factory=dict, validation_alias=AliasChoices("labels", "instance_tags")
    )
    capabilities: tuple[Annotated[str, choice("compute", "storage")], ...] | None = None
    ssh_user: UserName | None = None
    post_provision_runcmd: tuple[FreeForm, ...] = ()
    allowed_regions: Texts = ()
    price_table: Name | None = None
    """A CSV file in the format of SkyPilot's catalog, to use in place of the cloud's prices."""
    boot_timeout: TimeLimit = 1800


class AwsConfig(VmCloudConfig):
    section = "aws"

    vpc_name: Name | None = None
    vpc_names: Texts = ()
    subnet_names: Texts = ()
    security_group_name: NameByGlob | None = None
    specific_reservations: Texts = ()
    prioritize_reservations: bool = False
    disk_encrypted: bool = False
    use_ssm: bool = False
    enforce_tags: Texts = ()


class ManagedInstanceGroup(Section):
    run_duration: Seconds
    provision_timeout: Seconds | None = None


class GcpConfig(VmCloudConfig):
    section = "gcp"

    vpc_name: Name | None = None
    subnet_names: Texts = ()
    specific_reservations: Texts = ()
    prioritize_reservations: bool = False
    managed_instance_group: ManagedInstanceGroup | None = None
    force_enable_external_ips: bool = False
    enable_gvnic: bool = False
    enable_gpu_direct: bool = False
    placement_policy: Name | None = None


class AzureConfig(VmCloudConfig):
    section = "azure"

    vpc_name: Name | None = None
    resource_group_vm: Name | None = None
    storage_account: Name | None = None


class NebiusRegion(Section):
    project_id: Name | None = None
    subnet_id: Name | None = None
    fabric: Name | None = None
    disk_encrypted: bool | None = None
    filesystems: tuple[FreeFormMap, ...] = ()


class NebiusConfig(VmCloudConfig):
    section = "nebius"

    tenant_id: Name | None = None
    domain: Name | None = None
    security_group_name: NameByGlob | None = None
    disk_encrypted: bool = False
    use_static_ip_address: bool = False
    use_personal_pricing: bool | None = None
    region_configs: dict[Name, NebiusRegion] = Field(default_factory=dict)


class Kueue(Section):
    local_queue_name: Name | None = None
    admission_timeout: int | None = None


class PodSettings(ProviderConfig):
    pod_config: FreeFormMap = Field(default_factory=dict)
    custom_metadata: FreeFormMap = Field(default_factory=dict)
    provision_timeout: int | None = None
    """Seconds; a negative number waits for ever."""
    remote_identity: IdentityByContext | None = None
    max_inline_command_length: FreeForm = None


class KubernetesContext(PodSettings):
    """What can be set for all contexts, or for one."""

    namespace: Name | None = None
    kueue: Kueue = Field(default_factory=Kueue.model_construct)
    autoscaler: (
        Annotated[str, choice("gke", "karpenter", "coreweave", "nebius", "generic")] | None
    ) = None
    networking: Annotated[str, choice("nodeport", "portforward")] | None = None
    ports: Annotated[str, choice("ingress", "loadbalancer", "podip")] | None = None
    post_provision_runcmd: Texts = ()
    allowed_nodes: FreeForm = None
    apt_mirrors: FreeForm = None
    auto_mounts: FreeForm = None
    dws: FreeForm = None
    enable_docker: FreeForm = None
    high_availability: FreeForm = None
    host_network_port_range: FreeForm = None
    kai: FreeForm = None
    pricing: FreeForm = None
    quota: FreeForm = None
    rdma: FreeForm = None
    set_pod_resource_limits: FreeForm = None


class KubernetesConfig(KubernetesContext):
    section = "kubernetes"

    allowed_contexts: AllOrNames | None = None
    context_configs: dict[Name, KubernetesContext] = Field(default_factory=dict)


class SshConfig(PodSettings):
    section = "ssh"

    allowed_node_pools: Texts | None = None
    context_configs: dict[Name, PodSettings] = Field(default_factory=dict)


class SlurmConfig(Section):
    allowed_clusters: FreeForm = None
    cluster_configs: FreeForm = None
    container_mounts: FreeForm = None
    cpu_partition: FreeForm = None
    gpu_partition_map: FreeForm = None
    pricing: FreeForm = None
    prometheus: FreeForm = None
    provision_timeout: FreeForm = None
    quota: FreeForm = None
    remote_identity: FreeForm = None
    sbatch_options: FreeForm = None
    submit_as_user: FreeForm = None
    username_map: FreeForm = None


class VastConfig(Section):
    create_instance_kwargs: FreeForm = None
    datacenter_only: FreeForm = None
    remote_identity: FreeForm = None
