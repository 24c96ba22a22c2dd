"""The config keys that all clouds of virtual machines have."""

import re
from typing import Annotated

from pydantic import AliasChoices, Field

from jobsctl.spec.base.field_types import (
    FreeForm,
    Labels,
    Name,
    ScalarOrList,
    ScalarOrMap,
    Text,
    Texts,
    by_shape,
    choice,
    require,
)
from jobsctl.spec.base.units import TimeLimit
from jobsctl.spec.config.providers import ProviderConfig, RemoteIdentity

_USER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
UserName = Annotated[Name, require(_USER_NAME.fullmatch, "expected a user's name, not {}")]
_BY_GLOB = by_shape("a name, or a list of `GLOB: name`")
IdentityByGlob = Annotated[
    ScalarOrList[RemoteIdentity, tuple[dict[Name, RemoteIdentity], ...]], _BY_GLOB
]
NameByGlob = Annotated[ScalarOrList[Name, tuple[dict[Name, Name], ...]], _BY_GLOB]
CommandByRegion = Annotated[
    ScalarOrMap[Text, dict[Name, Text | None]],
    by_shape("a command, or a map from region to command"),
]


class VmCloudConfig(ProviderConfig):
    """The base class of the config section of a cloud of virtual machines."""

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
