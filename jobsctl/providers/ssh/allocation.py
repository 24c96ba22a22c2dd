"""Chooses a host, and a share of it, for each node."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from jobsctl.providers.common.capacity import Share
from jobsctl.providers.errors import CapacityError
from jobsctl.providers.local.provider import absolute_mounts
from jobsctl.providers.ssh.host import Facts
from jobsctl.providers.ssh.node_pools import Login
from jobsctl.spec import Candidate, TaskSpec

_REASONS_SHOWN = 5


@dataclass(frozen=True)
class Allocation:
    login: Login
    share: Share


def seat(
    task: TaskSpec,
    candidate: Candidate,
    count: int,
    hosts: Mapping[Login, Facts | str],
    taken: Iterable[Allocation] = (),
) -> list[Allocation]:
    """Seats for all the nodes, or CapacityError. A host has its facts, or why it has none."""
    held: dict[str, list[Share]] = {login.host: [] for login in hosts}
    for each in taken:
        held.setdefault(each.login.host, []).append(each.share)
    seats: list[Allocation] = []

    def rank(login: Login, facts: Facts) -> tuple[float, float]:
        """A job's nodes are spread out. GPUs are packed, to keep whole hosts for large jobs."""
        siblings, shares = sum(each.login == login for each in seats), held[login.host]
        if not candidate.accelerator:
            return siblings, len(shares) / facts.capacity.cpus
        return siblings, len(facts.capacity.gpus) - sum(sum(s.gpus.values()) for s in shares)

    while len(seats) < count:
        choices, reasons = [], []
        for login, facts in hosts.items():
            try:
                if isinstance(facts, str):
                    raise CapacityError(facts)
                share = _share_of(facts, task, candidate, held[login.host])
                choices.append((rank(login, facts), Allocation(login, share)))
            except CapacityError as error:
                reasons.append(f"{login.host}: {error}")
        if not choices:
            room = f"there is room for {len(seats)} of {count} nodes; " if seats else ""
            more = "; …" if len(reasons) > _REASONS_SHOWN else ""
            raise CapacityError(room + "; ".join(reasons[:_REASONS_SHOWN]) + more)
        seats.append(best := min(choices, key=lambda choice: choice[0])[1])
        held[best.login.host].append(best.share)
    return seats


def _share_of(facts: Facts, task: TaskSpec, candidate: Candidate, held: list[Share]) -> Share:
    for path in absolute_mounts(task):
        if PurePosixPath(facts.directory).is_relative_to(posixpath.normpath(path)):
            raise CapacityError(f"a mount at {path} would hide jobsctl's own files")
        if not facts.has_mount_namespaces:
            raise CapacityError(
                f"a mount at {path} needs a private mount namespace, which the host does not"
                " allow; mount it under ~/ instead"
            )
    try:
        return facts.capacity.allot(candidate, 1, held)[0]
    except CapacityError as error:
        in_use = f", with {len(held)} node{'s' * (len(held) > 1)} on it" if held else ""
        raise CapacityError(f"the job {error}, and it has {facts.capacity}{in_use}") from None
