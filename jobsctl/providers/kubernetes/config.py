"""The `kubernetes` section of the config."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from jobsctl.spec.base.field_types import (
    FreeForm,
    FreeFormMap,
    Name,
    ScalarOrList,
    ScalarOrMap,
    Texts,
    by_shape,
    choice,
)
from jobsctl.spec.base.section import Section
from jobsctl.spec.config.providers import ProviderConfig, RemoteIdentity


def _all_or_list(value: Any) -> Any:
    if isinstance(value, str):
        return "all" if value.lower() == "all" else [value]
    return value


IdentityByContext = Annotated[
    ScalarOrMap[RemoteIdentity, dict[Name, RemoteIdentity]],
    by_shape("a name, or a map from context to name"),
]
AllOrNames = Annotated[
    ScalarOrList[str, tuple[Name, ...]],
    by_shape("a list of names, or `all`"),
    BeforeValidator(_all_or_list),
]


class Kueue(Section):
    """The Kueue queue that admits the pods."""

    local_queue_name: Name | None = None
    admission_timeout: int | None = None


class PodSettings(ProviderConfig):
    """The keys that SkyPilot has in both `kubernetes` and `ssh`."""

    pod_config: FreeFormMap = Field(default_factory=dict)
    custom_metadata: FreeFormMap = Field(default_factory=dict)
    provision_timeout: int | None = None
    """Seconds; a negative number waits for ever."""
    remote_identity: IdentityByContext | None = None
    max_inline_command_length: FreeForm = None


class KubernetesContext(PodSettings):
    """The keys that can be set for all contexts, or for one."""

    namespace: Name | None = None
    kueue: Kueue = Field(default_factory=Kueue.empty)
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
    """`kubernetes`: which contexts jobs may use, and the settings for their pods."""

    allowed_contexts: AllOrNames | None = None
    context_configs: dict[Name, KubernetesContext] = Field(default_factory=dict)
