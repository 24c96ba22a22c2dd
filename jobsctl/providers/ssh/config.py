"""The `ssh` section of the config."""

from pydantic import Field

from jobsctl.providers.kubernetes.config import PodSettings
from jobsctl.spec.base.field_types import Name, Texts


class SshConfig(PodSettings):
    """`ssh`: which node pools jobs may use. SkyPilot's pod settings are accepted here too."""

    allowed_node_pools: Texts | None = None
    context_configs: dict[Name, PodSettings] = Field(default_factory=dict)
