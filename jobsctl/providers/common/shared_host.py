"""The reservation, mounts and options of a node that shares its host, for `local` and `ssh`."""

import asyncio
import posixpath
from collections.abc import Callable, Container, Mapping
from typing import Generic, TypeVar

from jobsctl.agent.options import Options, fingerprint
from jobsctl.agent.workspace.paths import leaves_home
from jobsctl.providers.common.capacity import Share
from jobsctl.providers.errors import PermanentError
from jobsctl.spec import TaskSpec

HIDES_OUR_FILES = "a mount at {} would hide jobsctl's own files"
NEEDS_NAMESPACE = (
    "a mount at {} needs a private mount namespace, which the host does not allow;"
    " mount it under ~/ instead"
)
T = TypeVar("T")
_EXPIRY_SECONDS = 5


def absolute_mounts(task: TaskSpec) -> list[str]:
    """Return the mounts that need a mount namespace. Refuse a relative one that leaves the home."""
    if outside := next(filter(leaves_home, task.file_mounts), None):
        raise PermanentError(f"the mount at {outside} is outside the node's home")
    return list(filter(posixpath.isabs, task.file_mounts))


def agent_options(directory: str, token: str, share: Share, private_paths: list[str]) -> Options:
    """Return the options that keep a node to its own home, mounts and GPUs."""
    return Options(
        directory,
        fingerprint(token),
        detach=True,
        gpus=",".join(map(str, share.gpus)),
        private_home=True,
        private_paths=private_paths,
    )


class PendingShares(Generic[T]):
    """Shares of a host that are reserved for machines that have not been launched yet."""

    def __init__(self, on_freed: Callable[[], None]) -> None:
        self.by_machine: dict[str, T] = {}
        self._on_freed = on_freed

    def add(self, shares: Mapping[str, T]) -> None:
        """Reserve shares by machine name. They expire unless their launch soon takes them."""
        self.by_machine.update(shares)
        asyncio.get_running_loop().call_later(_EXPIRY_SECONDS, self._expire, list(shares))

    def in_use(self, launched: Mapping[str, T], except_for: Container[str]) -> list[T]:
        """Return the shares of all machines, launched or reserved, but the named ones."""
        held = {**launched, **self.by_machine}
        return [share for name, share in held.items() if name not in except_for]

    def take(self, name: str) -> T | None:
        """End the machine's reservation, and return its share."""
        return self.by_machine.pop(name, None)

    def _expire(self, names: list[str]) -> None:
        if [name for name in names if self.take(name)]:
            self._on_freed()
