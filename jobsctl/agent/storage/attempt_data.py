"""What an attempt has in stores: its files, buckets, checkpoints and result."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Callable, Iterator, TypeVar

from jobsctl.agent.checkpoint.parts import Parts
from jobsctl.agent.checkpoint.watcher import Watcher
from jobsctl.agent.rpc import Exchange
from jobsctl.agent.storage.objects import Objects
from jobsctl.agent.storage.output import Spool
from jobsctl.agent.workspace.paths import Workspace
from jobsctl.protocol.manifest import OutageError, in_parallel, unpack
from jobsctl.protocol.messages import AttemptSpec, StatusReport, describe_rollback

if TYPE_CHECKING:  # imported when needed, which for most jobs is never
    from jobsctl.agent.storage.final_state import Results
    from jobsctl.agent.storage.mounts import Attachment

T = TypeVar("T")

OUTAGE_MINUTES = 30


class CutShortError(Exception):
    pass


class AttemptData:
    def __init__(
        self,
        spec: AttemptSpec,
        workspace: Workspace,
        checkpoint_directory: str,
        spool: Spool,
        exchange: Exchange,
        changed: threading.Condition,
        is_ending: Callable[[], object],
    ) -> None:
        self._spec = spec
        self._workspace = workspace
        self._spool = spool
        self._exchange = exchange
        self._is_ending = is_ending
        self._objects = Objects(spec, exchange)
        self._has_told_of_outage = False
        self._results: Results | None = None
        self._attachments: list[Attachment] = []
        self._changed = changed
        self.parts = Parts(checkpoint_directory, spec, self._objects, changed)

    @property
    def has_mounts(self) -> bool:
        return any(not fields["is_copy"] for fields in self._spec.mounts)

    @property
    def is_store_direct(self) -> bool:
        return self._objects.are_direct

    @property
    def have_peers_gone_silent(self) -> bool:
        return bool(self._results and self._results.have_peers_gone_silent)

    def start_leaving_results(
        self, report: Callable[[], StatusReport], is_heard: Callable[[], bool]
    ) -> None:
        from jobsctl.agent.storage.final_state import Results

        results = Results(self._spec, self._exchange, self._objects, self._spool, self.parts)
        results.renew(self._is_ending)
        self._results = results
        threading.Thread(target=results.tend, args=(report, is_heard), daemon=True).start()

    def leave_result(self, report: StatusReport) -> bool:
        return bool(self._results and self._results.leave_once(report))

    def bring_in(self, *, mounts_only: bool) -> None:
        if not mounts_only:
            unpack(self._spec.trees, self._fetch, self._workspace.locate)
        for number, fields in enumerate(self._spec.mounts):
            from jobsctl.agent.storage.mounts import Attachment, Mount

            if self._is_ending():
                raise CutShortError
            mount = Mount(**fields)
            if mounts_only and mount.is_copy:
                continue
            self._attachments.append(
                Attachment(mount, self._workspace.locate(mount.destination), number)
            )
            self._attachments[-1].attach(self._spool.inlet)

    def resume(self, order_to_run: AttemptSpec, aliases: list[str]) -> Watcher:
        """Restore the checkpoint, and begin to watch its directory, which has those other paths."""
        if order_to_run is not self._spec:  # an earlier attempt may have been writing until now
            in_parallel(lambda attachment: attachment.refresh(), self._attachments)
        say = self._spool.say
        self.parts.restore(order_to_run, self._fetch, say)
        if suspect := order_to_run.rolled_back_from:
            why = f"`run` failed soon after it began with checkpoint {suspect}"
            number = self.parts.restored.number if self.parts.restored else 0
            say(f"{describe_rollback(number)}: {why}")
        return Watcher(
            aliases, order_to_run, self.parts, self._exchange, self._objects, self._changed, say
        )

    def flush_buckets(self, is_overdue: Callable[[], bool]) -> Iterator[str]:
        """Yield what was lost."""
        for attachment in reversed(self._attachments):
            try:
                attachment.detach(is_overdue)
            except OSError as error:
                yield str(error)

    def outlast_outage(self, action: Callable[[], T], give_up: Callable[[], object]) -> T:
        """For a job that has work to lose, and should not fail because its store is down."""
        deadline = time.monotonic() + 60 * OUTAGE_MINUTES
        while True:
            try:
                return action()
            except OutageError as error:
                if give_up() or time.monotonic() > deadline:
                    raise
                if not self._has_told_of_outage:
                    self._has_told_of_outage = True
                    self._spool.say(f"{error} Trying for up to {OUTAGE_MINUTES} minutes.")

    def _fetch(self, key: str, start: int, length: int | None) -> bytes:
        if self._is_ending():
            raise CutShortError
        # At the first attempt, it is more likely that nodes have no way to the store at all.
        return self.outlast_outage(
            lambda: self._objects.read(key, start, length, self._is_ending),
            lambda: self._is_ending() or self._spec.attempt == 1,
        )
