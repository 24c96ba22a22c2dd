"""The keys of uploads, checkpoints and logs in the bucket, relative to its prefix."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from jobsctl.protocol.messages import HEARTBEAT

OWNER_MARK = ".jobsctl-owner"  # at the top of a bucket that we created

# The workdir, a directory mount and a single-file mount, by the folder that holds their manifests.
TreeKind = Literal["workdir", "local-file-mounts", "tmp-files"]


class StagedTree(NamedTuple):
    """A directory or a single file that is ready for a node to unpack."""

    destination: str
    manifest: str


def manifest_keys(run_id: str, trees: Iterable[tuple[TreeKind, str]]) -> list[StagedTree]:
    """Give each (kind, destination) the key of its manifest."""
    staged = []
    seen: Counter[TreeKind] = Counter()
    for kind, destination in trees:
        folder = kind if kind == "workdir" else f"{kind}/{seen[kind]}"
        seen[kind] += 1
        staged.append(StagedTree(destination, f"job-{run_id}/{folder}/manifest.json.gz"))
    return staged


@dataclass(frozen=True)
class TaskFolders:
    """The keys of one task's checkpoints and logs. Several jobs may share a `run_id`."""

    store: str | None
    run_id: str
    job: int
    task: int

    @property
    def checkpoints(self) -> str:
        return f"job-{self.run_id}/checkpoints/{self.job}-{self.task}/"

    @property
    def logs(self) -> str:
        return f"job-{self.run_id}/logs/{self.job}-{self.task}/"

    def checkpoints_of(self, attempt: int, rank: int) -> str:
        return f"{self.checkpoints}{attempt}-{rank}/"

    def logs_of(self, attempt: int, rank: int) -> str:
        return f"{self.logs}{attempt}-{rank}/"

    def generations_of(self, attempt: int) -> str:
        return f"{self.checkpoints}{attempt}-all/"

    def generation(self, attempt: int, number: int, revision: int) -> str:
        return f"{self.generations_of(attempt)}{number}-{revision}.json.gz"

    def heartbeat(self, attempt: int) -> str:
        return self.logs_of(attempt, 0) + HEARTBEAT

    def archived_log(self, attempt: int, rank: int) -> str:
        return f"{self.logs}{attempt}-{rank}.log"


def is_in_node_folder(key: str, folder: str) -> bool:
    """Whether the key is one that a node may write in that folder."""
    return key.startswith(folder) and bool(re.fullmatch(r"[a-z0-9]{1,9}", key[len(folder) :]))


def attempt_of(key: str) -> int | None:
    """The attempt that a key in a task's folders belongs to. None if it is not ours."""
    ours = r"[^/]+/\w+/\d+-\d+/(\d+)-(?:\d+\.log|\d+/[a-z0-9]+(?:\.draft)?|all/[\d-]+\.json\.gz)"
    match = re.fullmatch(ours, key)
    return int(match[1]) if match else None


def pack_key(installation: str, name: str) -> str:
    return f"packs-{installation}/{name}"
