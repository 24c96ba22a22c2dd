"""Chooses a host, and a share of it, for each node."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from jobsctl.providers.common.capacity import Share
from jobsctl.providers.common.shared_host import HIDES_OUR_FILES, NEEDS_NAMESPACE, absolute_mounts
from jobsctl.providers.errors import CapacityError
from jobsctl.providers.ssh.host import HostInfo
from jobsctl.providers.ssh.node_pools import Login
from jobsctl.spec import Candidate, TaskSpec

_REASONS_SHOWN = 5


@dataclass(frozen=True)
class Allocation:
    """One node's host, and its share of that host."""

    login: Login
    share: Share


def allocate(
    task: TaskSpec,
    candidate: Candidate,
    count: int,
    hosts: Mapping[Login, HostInfo | str],
    taken: Iterable[Allocation] = (),
) -> list[Allocation]:
    """Allocate all `count` nodes, or raise CapacityError with each host's reason.

    `hosts` maps each host to its info, or to the error that its probe ended in.
    """
    held: dict[str, list[Share]] = {login.host: [] for login in hosts}
    for each in taken:
        held.setdefault(each.login.host, []).append(each.share)
    allocations: list[Allocation] = []

    def rank(login: Login, info: HostInfo) -> tuple[float, float]:
        """Spread a job's nodes out, and pack GPUs to keep whole hosts for large jobs."""
        siblings, shares = sum(each.login == login for each in allocations), held[login.host]
        if not candidate.accelerator:
            return siblings, len(shares) / info.capacity.cpus
        return siblings, len(info.capacity.gpus) - sum(sum(s.gpus.values()) for s in shares)

    while len(allocations) < count:
        choices, reasons = [], []
        for login, info in hosts.items():
            try:
                if isinstance(info, str):
                    raise CapacityError(info)
                share = _share_of(info, task, candidate, held[login.host])
                choices.append((rank(login, info), Allocation(login, share)))
            except CapacityError as error:
                reasons.append(f"{login.host}: {error}")
        if not choices:
            fits = f"only {len(allocations)} of {count} nodes fit; " if allocations else ""
            more = "; …" if len(reasons) > _REASONS_SHOWN else ""
            raise CapacityError(fits + "; ".join(reasons[:_REASONS_SHOWN]) + more)
        allocations.append(best := min(choices, key=lambda choice: choice[0])[1])
        held[best.login.host].append(best.share)
    return allocations


def _share_of(info: HostInfo, task: TaskSpec, candidate: Candidate, held: list[Share]) -> Share:
    for path in absolute_mounts(task):
        if PurePosixPath(info.directory).is_relative_to(posixpath.normpath(path)):
            raise CapacityError(HIDES_OUR_FILES.format(path))
        if not info.has_mount_namespaces:
            raise CapacityError(NEEDS_NAMESPACE.format(path))
    try:
        return info.capacity.allot(candidate, 1, held)[0]
    except CapacityError as error:
        in_use = f", with {len(held)} node{'s' if len(held) > 1 else ''} on it" if held else ""
        raise CapacityError(f"the job {error}, and it has {info.capacity}{in_use}") from None
