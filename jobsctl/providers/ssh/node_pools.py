"""Reads node pools, which are named lists of hosts, from SkyPilot's `ssh_node_pools.yaml`."""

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


@dataclass(frozen=True)
class Login:
    """How to log in to one host. What is None is left to ~/.ssh/config."""

    host: str
    user: str | None = None
    identity_file: str | None = None
    directory: str = "~"  # on the host: where its nodes' directories go
    peer_address: str | None = None


@dataclass(frozen=True)
class NodePool:
    """The hosts of one node pool. A password is noted only so that `check` can warn of it."""

    logins: list[Login]
    has_password: bool


def _matching(pattern: str, what: str) -> AfterValidator:
    """A validator for text that may end up in a ProxyCommand, or in a command shown to the user."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {what}, not {text!r}")
        return text

    return AfterValidator(check)


_Address = Annotated[Name, _matching(r"[\w:][\w.:-]*", "an address or a name from ~/.ssh/config")]


class _Defaults(Section):
    """The keys that a node pool sets for all of its hosts, and that a host can override."""

    user: Annotated[Name, _matching(r"\w[\w.@-]*", "a user's name")] | None = None
    identity_file: Name | None = None
    directory: Name | None = None
    password: Text | None = None  # SkyPilot's, for sudo


class _HostSection(_Defaults):
    """One host, as it is written in the file."""

    ip: _Address
    peer_address: _Address | None = None

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return {"ip": data} if isinstance(data, str) else data


class _NodePoolSection(_Defaults):
    """One node pool, as it is written in the file."""

    hosts: Annotated[list[_HostSection], Field(min_length=1)]

    def conflicts(self) -> Iterator[Problem]:
        names = [host.ip for host in self.hosts]
        for index, name in enumerate(names):
            if name in names[:index]:
                yield Problem(("hosts", index), f"repeats {name!r}")

    def resolve(self, base: Path) -> NodePool:
        """Apply the defaults to each host. A relative path to a key starts at `base`."""
        logins = []
        for host in self.hosts:
            key = host.identity_file or self.identity_file
            key = key and str(base / os.path.expanduser(key))
            directory = host.directory or self.directory or "~"
            logins.append(Login(host.ip, host.user or self.user, key, directory, host.peer_address))
        return NodePool(logins, has_password=any(each.password for each in (self, *self.hosts)))


def find_file(home: Home) -> Path:
    """Return the file that the variable names, or else ours, or else SkyPilot's."""
    if named := os.environ.get(VARIABLE):
        return Path(named).expanduser()
    ours, skypilot_file = home.path / _FILE, Path.home() / ".sky" / _FILE
    return skypilot_file if skypilot_file.exists() and not ours.exists() else ours


def read_node_pools(path: Path) -> dict[str, NodePool]:
    if not path.exists() or not (file := read_yaml(path)).documents:
        raise PermanentError(f"no hosts are listed: write `NAME: {{hosts: [HOST]}}` in {path}")
    sections: dict[str, _NodePoolSection] = {}
    for document in file.documents:
        try:
            sections |= TypeAdapter(dict[Name, _NodePoolSection]).validate_python(document)
        except ValidationError as error:
            raise file.error(file.locate(each, document) for each in problems_of(error)) from None
    if file.problems:
        raise file.error()
    return {name: section.resolve(path.parent) for name, section in sections.items()}
