"""Checks the ranks' parts, and assembles a generation's manifest from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jobsctl.agent.checkpoint import names
from jobsctl.agent.checkpoint.unfinished import Unfinished, UnfinishedFinder
from jobsctl.protocol.manifest import Manifest, UnpackError, decode_manifest
from jobsctl.protocol.messages import CheckpointPart
from jobsctl.protocol.origins import Origin, decode_origins
from jobsctl.storage.checkpoints.merge import merge, revert, tree_of
from jobsctl.storage.layout import TaskFolders, is_in_node_folder

PERSISTED = "left"  # the `exit` of a part that a lost node had persisted while it still ran


class RefusedPartsError(Exception):
    """The parts cannot be committed. The message is for the job's log."""

    def __init__(self, reason: str, *, is_transient: bool = False) -> None:
        super().__init__(reason)
        self.is_transient = is_transient  # a later call may work, so this is not a failure


@dataclass
class Assembled:
    """A generation's manifest, before it is stored."""

    manifest: Manifest
    packs: set[str]  # also those of every part, as a node builds its next part on its last
    unfinished: dict[str, str] = field(default_factory=dict)  # what is left out, and why
    changed_at: float | None = None  # of what is new in it, if something was left out

    def leave_out_unfinished(
        self,
        previous: Manifest,
        finder: UnfinishedFinder,
        now: float,
        parts: Sequence[CheckpointPart],
    ) -> None:
        """Put the paths that are still being written back to their previous state."""
        out_of_step = any(part.exit == PERSISTED for part in parts)
        found = finder.find(tree_of(previous), tree_of(self.manifest), now, out_of_step=out_of_step)
        if not out_of_step and all(part.exit for part in parts):
            found = [each for each in found if not _is_saved_by_handlers(each, parts)]
        if not found:
            return
        self.unfinished = {each.name: each.reason for each in found}
        self.manifest = revert(self.manifest, previous, {p for each in found for p in each.paths})
        self.packs.update(self.manifest.packs)
        before = {path: [c[0] for c in chunks] for path, _, _, chunks in previous.files}
        times = (
            mtime_ns / 1e9
            for path, _, mtime_ns, chunks in self.manifest.files
            if before.get(path) != [c[0] for c in chunks] and not names.is_log(path)
        )
        self.changed_at = max(times, default=None)


def _is_saved_by_handlers(found: Unfinished, parts: Sequence[CheckpointPart]) -> bool:
    """Whether handlers merely saved less than is usual. Shards need the handler of every rank."""
    ranks = all if any(map(names.is_shard, found.paths)) else any
    return not found.is_certain and ranks(part.by_handler for part in parts)


def assemble(
    task: TaskFolders, parts: Sequence[CheckpointPart], known_packs: set[str]
) -> Assembled:
    """Validate the parts, and merge them into one manifest.

    A part may name only its own node's packs, and those that the task already has.
    """
    try:
        manifests, written, from_setup = [], [], []
        for rank, part in enumerate(parts):
            end = len(part.payload) - part.origins_size
            manifest = decode_manifest("of a part", part.payload[:end])
            folder = task.checkpoints_of(parts[0].attempt, rank)
            if not all(p in known_packs or is_in_node_folder(p, folder) for p in manifest.packs):
                raise ValueError("it names another node's pack")
            origins = decode_origins(manifest, part.payload[end:]) if part.origins_size else {}
            manifests.append(manifest)
            written.append([*part.fresh, *(p for p in origins if origins[p] is Origin.WRITTEN)])
            from_setup.append([path for path in origins if origins[path] is Origin.SETUP])
        merged = manifests[0]
        if len(parts) > 1:
            merged = merge(list(zip(manifests, written, strict=True)), from_setup)
    except (UnpackError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise RefusedPartsError(f"a node's part is malformed: {error}") from error
    return Assembled(merged, {pack for manifest in manifests for pack in manifest.packs})
