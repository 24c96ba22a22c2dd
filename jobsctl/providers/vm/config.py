"""The config keys that all clouds of virtual machines have."""

import re
from typing import Annotated

from pydantic import AfterValidator, AliasChoices, Field

from jobsctl.spec.base.field_types import (
    FreeForm,
    IfList,
    IfMap,
    IfScalar,
    Labels,
    Name,
    Text,
    Texts,
    by_shape,
    choice,
)
from jobsctl.spec.base.units import TimeLimit
from jobsctl.spec.config.providers import ProviderConfig, RemoteIdentity


def _user_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise ValueError(f"expected a user's name, not {name!r}")
    return name


UserName = Annotated[Name, AfterValidator(_user_name)]
_BY_GLOB = by_shape("a name, or a list of `GLOB: name`")
IdentityByGlob = Annotated[
    IfScalar[RemoteIdentity] | IfList[tuple[dict[Name, RemoteIdentity], ...]], _BY_GLOB
]
NameByGlob = Annotated[IfScalar[Name] | IfList[tuple[dict[Name, Name], ...]], _BY_GLOB]
CommandByRegion = Annotated[
    IfScalar[Text] | IfMap[dict[Name, Text | None]],
    by_shape("a command, or a map from region to command"),
]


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
