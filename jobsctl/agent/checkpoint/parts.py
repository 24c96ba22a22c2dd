"""This node's part of each generation: restores it, stores it, and offers it to the controller."""

from __future__ import annotations

import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Callable, ContextManager

from jobsctl.agent.checkpoint import names
from jobsctl.agent.checkpoint.activity import Kind
from jobsctl.agent.checkpoint.packer import ChangedError, Packer, Snapshot
from jobsctl.agent.checkpoint.progress import Progress
from jobsctl.agent.checkpoint.scan import Listing, list_tree, state_of
from jobsctl.agent.checkpoint.tracker import Selection, deletes_newest
from jobsctl.agent.process import processes
from jobsctl.agent.rpc import GiveUp
from jobsctl.agent.storage.objects import Objects
from jobsctl.agent.workspace.paths import empty
from jobsctl.protocol import messages
from jobsctl.protocol.manifest import Fetch, Manifest, UnpackError, native, unpack
from jobsctl.protocol.messages import (
    LAST_PART,
    AttemptSpec,
    CheckpointPart,
    CommitResult,
    Restorable,
)
from jobsctl.protocol.origins import Origin, encode_origins

MOST_ENTRIES = 1_000_000
_MOST_TRIES = 8


class Parts:
    """The states that this node has stored, and the one that it offers."""

    def __init__(
        self, root: str, spec: AttemptSpec, objects: Objects, changed: threading.Condition
    ) -> None:
        self.serial = 0  # counts the states that were stored
        self.checkpoint_serial = 0  # of the last one that was a new checkpoint
        self.restored: Restorable | None = None
        self.progress = Progress()
        self.unreadable: dict[str, str] = {}  # at the last try: by path, why
        self.on_offer: CheckpointPart | None = None
        self.root = root
        self._spec = spec
        self._objects = objects
        self._changed = changed
        self._packer = Packer(root, spec.checkpoint_folder, objects)
        self._manifest = Manifest([], [], [], [])
        self._restored: dict[str, object] | None = None  # the contents of the restored files
        self._initial: Listing = {}  # what the job found there, which is no work of its own
        self._written_at: float | None = None
        self._databases: set[str] = set()
        self._must_copy = False
        self._is_behind = False  # a newer checkpoint than the restored one exists
        # Packs that must not be overwritten: those that the controller has, or may yet, put in a
        # generation, and those of the part that was left in the store.
        self._kept: set[str] = set()
        self._sent: dict[int, list[str]] = {}
        self._packs_on_offer: list[str] = []
        self._packs_left: set[str] = set()
        self._judged_serial = 0

    @property
    def stored(self) -> Listing:
        return self._packer.listing

    @property
    def has_databases(self) -> bool:
        """A write to a memory map leaves no trace in the listing, so these may have changed."""
        return bool(self._databases)

    @property
    def awaits_verdict(self) -> bool:
        return self.serial > self._judged_serial

    @property
    def needed_packs(self) -> set[str]:
        with self._changed:
            others = (self._kept, self._packs_on_offer, self._packs_left, *self._sent.values())
            packs = set(self._manifest.packs).union(*others)
        return {pack for pack in packs if pack.startswith(self._spec.checkpoint_folder)}

    def restore(self, spec: AttemptSpec, fetch: Fetch, say: Callable[[str], None]) -> None:
        """Restore the newest of the orders' checkpoints that is not damaged."""
        root = os.path.realpath(self.root)
        self._is_behind = bool(spec.rolled_back_from)
        self.progress = Progress(spec.rolled_back_patterns)
        for manifest, about in zip(spec.checkpoints, spec.restorable):
            empty(root)
            try:
                (self._manifest,) = unpack([(root, manifest)], fetch, str)
            except UnpackError as error:
                if manifest == spec.checkpoints[-1]:
                    raise UnpackError(f"No checkpoint can be restored. {error}") from error
                say(f"restoring the checkpoint before the last. {error}")
            else:
                self._packer.learn(self._manifest, list_tree(root)[0])
                self._restored, self.restored = self._packer.contents(), Restorable(*about)
                self.progress = Progress(self.restored.patterns)
                self._is_behind |= manifest != spec.checkpoints[0]
                return

    def note_initial(self, listing: Listing) -> None:
        self._initial = listing

    def store(
        self,
        selection: Selection,
        select_again: Callable[[], Selection | None],
        selecting: ContextManager[object],
        *,
        is_explicit: bool = False,
        give_up: GiveUp | None = None,
    ) -> Selection:
        """Store the selection, or a later one if files change under it, and return which.

        A job that changes files before their upload is through has them copied first from then on.
        One that changes them even before that is through is paused meanwhile.
        """
        unchecked: set[str] = set()
        must_pause = False
        for tries_left in reversed(range(_MOST_TRIES)):
            with closing(Snapshot(selection.listing)) as snapshot:
                try:
                    with ExitStack() as pause:
                        if must_pause:
                            pause.enter_context(selecting)
                            pause.enter_context(processes.paused())
                            selection = select_again() or selection
                        taken_at = time.time()
                        self._copy(snapshot, selection, unchecked)
                    self._upload(snapshot, selection, taken_at, is_explicit, give_up)
                    break
                except ChangedError as error:
                    if must_pause and error.while_copied and is_explicit:
                        unchecked.add(error.path)  # its writer is none of the job's processes
                    must_pause |= error.while_copied
                    self._must_copy |= not error.while_copied
                    if not tries_left:
                        raise
                    selection = select_again() or selection
        return selection

    def promote(self) -> None:
        """Make a checkpoint of the stored state, though it holds nothing that looks like one."""
        if self.stored and (self.checkpoint_serial != self.serial or self._is_behind):
            self.checkpoint_serial = self.serial = self.serial + 1
            self._written_at, self._is_behind = time.time(), False

    def promote_if_behind(self) -> None:
        """A job that succeeds from an older checkpoint must not leave a newer one as its result."""
        if self._is_behind and not self.checkpoint_serial:
            self.promote()

    def offer(
        self,
        give_up: GiveUp | None = None,
        *,
        survey: int = 0,
        explicit: bool,
        exit: str | None = None,
        leave: bool = False,
    ) -> None:
        """With `leave`, the part also goes in the store, where it outlasts this machine."""
        origins = b"" if self._spec.alone else self._origins()
        part = CheckpointPart(
            self._spec.attempt,
            self.serial,
            survey,
            explicit,
            exit,
            [],
            self._manifest.encode() + origins,
            self._written_at,
            origins_size=len(origins),
            restored=self.restored.number if self.restored else 0,
            checkpoint_serial=self.checkpoint_serial,
            patterns=self.progress.patterns,
        )
        if len(part.payload) > messages.MAX_PAYLOAD:
            raise OSError("the list of its files is too long")
        self._put_on_offer(part, list(self._manifest.packs))
        if leave and self._objects.are_direct:
            self._packs_left.update(self._manifest.packs)  # a write that fails may have worked
            key = self._spec.checkpoint_folder + LAST_PART
            self._objects.write_bytes(key, messages.encode(part), give_up)
            self._packs_left = set(self._manifest.packs)

    def offer_nothing(self, survey: int = 0, failure: str | None = None) -> None:
        """Decline a survey or, without one, call for one."""
        part = CheckpointPart(self._spec.attempt, self.serial, survey, False, None, [], b"")
        self._put_on_offer(replace(part, is_empty=True, failure=failure), [])

    def send(self, again: bool) -> CheckpointPart | None:
        """On a new connection, an answer to a survey becomes a call for another."""
        part = self.on_offer
        if part and part.payload:
            self._sent[part.serial] = self._packs_on_offer
        if part and again:
            return replace(part, prepare_id=0, explicit=part.explicit and self._spec.alone)
        return part

    def note_verdict(self, verdict: CommitResult) -> None:
        if not verdict.is_passing:
            self._judged_serial = verdict.serial
        if verdict.needed is not None:
            self._kept = set(verdict.needed)
            self._sent = {serial: p for serial, p in self._sent.items() if serial >= verdict.serial}

    def _put_on_offer(self, part: CheckpointPart, packs: list[str]) -> None:
        with self._changed:
            self.on_offer, self._packs_on_offer = part, packs
            self._changed.notify_all()

    def _copy(self, snapshot: Snapshot, selection: Selection, unchecked: set[str]) -> None:
        listing = snapshot.listing = selection.listing
        if len(listing) > MOST_ENTRIES:
            raise OSError(f"it has more than {MOST_ENTRIES:,} files")
        kinds = selection.kinds
        logs = {path for path in kinds if kinds[path] is Kind.LOG}
        unstable = {
            path
            for path in (kinds.keys() - logs) | self._databases
            if kinds.get(path) is Kind.DATABASE
            or listing.get(path) != self.stored.get(path)
            or (path in self._databases and listing.get(path) == state_of(f"{self.root}/{path}"))
        }
        self._packer.copy(snapshot, logs, unstable, everything=self._must_copy, unchecked=unchecked)

    def _upload(
        self,
        snapshot: Snapshot,
        selection: Selection,
        taken_at: float,
        is_explicit: bool,
        give_up: GiveUp | None,
    ) -> None:
        before, contents = self.stored, self._packer.contents()
        self._manifest = self._packer.upload(snapshot, self.needed_packs, give_up)
        self.unreadable = snapshot.unreadable
        self._databases = {path for path, k in selection.kinds.items() if k is Kind.DATABASE}
        self.serial += 1
        written = [
            path
            for path, content in self._packer.contents().items()
            if content != contents.get(path) and (path in contents or not self._is_initial(path))
        ]
        if self.progress.is_checkpoint(written, self.stored, selection.kinds) and not is_explicit:
            # The work that it holds ended when it was written, which may be well before now.
            times = (self.stored[path].ctime_ns / 1e9 for path in written if not names.is_log(path))
            self.checkpoint_serial, self._written_at = self.serial, min(taken_at, max(times))
        elif is_explicit or deletes_newest(before, before.keys() - self.stored.keys()):
            self.checkpoint_serial, self._written_at = self.serial, taken_at

    def _is_initial(self, path: str) -> bool:
        now, then = self.stored[path], self._initial.get(path)
        return then is not None and (now.size, now.mtime_ns) == (then.size, then.mtime_ns)

    def _origins(self) -> bytes:
        """Where each entry's content comes from. A new mode or time changes nothing."""
        contents = self._packer.contents()

        def origin(name: str) -> Origin:
            path = native(name)
            if self._restored is None:
                return Origin.SETUP if self._is_initial(path) else Origin.WRITTEN
            is_same = contents.get(path) == self._restored.get(path) and path in self._initial
            return Origin.RESTORED if is_same else Origin.WRITTEN

        return encode_origins(self._manifest, origin)
