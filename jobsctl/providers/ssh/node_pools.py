"""Named groups of hosts, in the format of SkyPilot's `ssh_node_pools.yaml`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from jobsctl.home import Home
from jobsctl.providers.errors import PermanentError
from jobsctl.spec.base.errors import Problem, problems_of
from jobsctl.spec.base.field_types import Name, Text
from jobsctl.spec.base.section import Section
from jobsctl.spec.yaml.reader import read_yaml

VARIABLE = "JOBSCTL_SSH_POOLS"
_FILE = "ssh_node_pools.yaml"


def _word(pattern: str, what: str) -> AfterValidator:
    """It may end up in a ProxyCommand, or in a command that we tell the user to run."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {what}, not {text!r}")
        return text

    return AfterValidator(check)


_Address = Annotated[Name, _word(r"[\w:][\w.:-]*", "an address or a name from ~/.ssh/config")]


class _Defaults(Section):
    user: Annotated[Name, _word(r"\w[\w.@-]*", "a user's name")] | None = None
    identity_file: Name | None = None
    directory: Name | None = None
    password: Text | None = None  # SkyPilot's, for sudo


class _Host(_Defaults):
    ip: _Address
    peer_address: _Address | None = None

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return {"ip": data} if isinstance(data, str) else data


class _Group(_Defaults):
    hosts: Annotated[list[_Host], Field(min_length=1)]

    def conflicts(self) -> Iterator[Problem]:
        names = [host.ip for host in self.hosts]
        for index, name in enumerate(names):
            if name in names[:index]:
                yield Problem(("hosts", index), f"repeats {name!r}")


@dataclass(frozen=True)
class Login:
    """How to get at one host. What is None is left to ~/.ssh/config."""

    host: str
    user: str | None = None
    identity_file: str | None = None
    directory: str = "~"  # on the host: where its nodes' directories go
    peer_address: str | None = None


@dataclass(frozen=True)
class Group:
    logins: list[Login]
    has_password: bool


def groups_file(home: Home) -> Path:
    if named := os.environ.get(VARIABLE):
        return Path(named).expanduser()
    ours, skypilots = home.path / _FILE, Path.home() / ".sky" / _FILE
    return skypilots if skypilots.exists() and not ours.exists() else ours


def read_groups(path: Path) -> dict[str, Group]:
    if not path.exists() or not (file := read_yaml(path)).documents:
        raise PermanentError(f"no hosts are listed: write `NAME: {{hosts: [HOST]}}` in {path}")
    groups: dict[str, _Group] = {}
    for document in file.documents:
        try:
            groups |= TypeAdapter(dict[Name, _Group]).validate_python(document)
        except ValidationError as error:
            raise file.error(file.locate(each, document) for each in problems_of(error)) from None
    if file.problems:
        raise file.error()
    return {
        name: Group(
            [_login(host, group, path.parent) for host in group.hosts],
            has_password=any(each.password for each in (group, *group.hosts)),
        )
        for name, group in groups.items()
    }


def _login(host: _Host, group: _Group, beside: Path) -> Login:
    key = host.identity_file or group.identity_file
    return Login(
        host.ip,
        host.user or group.user,
        key and str(beside / os.path.expanduser(key)),
        host.directory or group.directory or "~",
        host.peer_address,
    )
