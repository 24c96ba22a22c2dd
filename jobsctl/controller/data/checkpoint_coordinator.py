"""Gathers a part from every rank of an attempt, and makes a generation of them."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from jobsctl.agent.checkpoint.unfinished import UnfinishedFinder
from jobsctl.controller.data.gc import StorageGC, folders_of
from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.errors import JobsctlError
from jobsctl.events import CheckpointSaved
from jobsctl.lifecycle.model import Job, Node
from jobsctl.protocol.messages import CheckpointPart, CommitResult, Message, PrepareCheckpoint
from jobsctl.storage.checkpoints.assemble import RefusedPartsError
from jobsctl.storage.checkpoints.commit import Checkpoints
from jobsctl.storage.layout import TaskFolders, attempt_of

Send = Callable[[Message], Awaitable[None]]


@dataclass
class _Round:
    """Lives in memory alone: nodes call for a survey until their part is saved."""

    task: TaskFolders
    attempt: int
    size: int
    names: dict[int, str] = field(default_factory=dict)  # of the nodes still at work, by rank
    number: int = 0
    calls: dict[int, CheckpointPart] = field(default_factory=dict)
    answers: dict[int, CheckpointPart] = field(default_factory=dict)
    finder: UnfinishedFinder = field(default_factory=UnfinishedFinder)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class CheckpointCoordinator:
    def __init__(
        self, checkpoints: Checkpoints, storage_gc: StorageGC, registry: JobRegistry
    ) -> None:
        self._checkpoints = checkpoints
        self._storage_gc = storage_gc
        self._registry = registry
        self._connected: dict[str, Send] = {}
        self._rounds: WeakValueDictionary[tuple[TaskFolders, int], _Round] = WeakValueDictionary()
        self._round_of: dict[str, _Round] = {}  # keeps it for as long as one of its nodes is here

    def join(self, name: str, send: Send) -> None:
        self._connected[name] = send

    def leave(self, name: str) -> None:
        self._connected.pop(name, None)
        self._round_of.pop(name, None)

    async def hear(self, job: Job, index: int, node: Node, part: CheckpointPart) -> None:
        """If it raises, the link breaks, and the part comes again ahead of the node's report."""
        task, folders = job.tasks[index], folders_of(job, index)
        fresh = _Round(folders, part.attempt, job.spec_of(task).num_nodes)
        round = self._rounds.setdefault((folders, part.attempt), fresh)
        if node.machine.name in self._connected:
            self._round_of[node.machine.name] = round
        async with round.turn:
            round.names = {
                each.rank: name
                for name, each in task.nodes.items()
                if each.assignment and each.assignment.attempt == part.attempt
            }
            try:
                await self._storage_gc.record(folders)
                await self._take(round, node.rank, part)
            except RefusedPartsError as refusal:
                await self._refuse(round, refusal)
            except JobsctlError as error:
                raise JobsctlError(f"its checkpoint cannot be saved: {error}") from error

    async def _take(self, round: _Round, rank: int, part: CheckpointPart) -> None:
        if not part.payload and not part.is_empty:
            raise RefusedPartsError(f"rank {rank} could not store its part")
        if round.size == 1:
            round.calls = round.answers = {rank: part}
        elif not part.prepare_id:
            await self._survey(round, rank, part)
        elif part.prepare_id == round.number:
            round.answers[rank] = part
        if len(round.answers) < round.size:
            return
        # A round ends only once all have answered, so that none is still uploading at the next.
        for each, answer in sorted(round.answers.items()):
            if answer.is_empty:
                reason = (
                    f"rank {each} could not store its part: {answer.failure or 'it is writing'}"
                )
                raise RefusedPartsError(reason, is_passing=not answer.failure)
        await self._commit(round)

    async def _survey(self, round: _Round, rank: int, call: CheckpointPart) -> None:
        if call.exit:
            await self._checkpoints.keep_last_part(round.task, rank, call)
        # A call with a part tells of a state that the answers so far may be older than.
        is_reminder = round.number if call.is_empty else round.calls.get(rank) == call
        if not is_reminder:
            round.calls[rank] = call
            round.number = 1 + secrets.randbits(48)  # unlike any before a restart
            round.answers = await self._checkpoints.last_parts(round.task, round.attempt)
        survey = PrepareCheckpoint(
            round.number, any(each.explicit for each in round.calls.values())
        )
        silent = [rank for rank in range(round.size) if rank not in round.answers]
        for each in silent:
            if each not in round.names:
                raise RefusedPartsError(f"rank {each} is gone", is_passing=not survey.explicit)
            if round.names[each] not in self._connected:
                raise RefusedPartsError(f"rank {each} is out of reach", is_passing=True)
        for each in silent:
            await self._send(round, each, survey)

    async def _commit(self, round: _Round) -> None:
        parts = [round.answers[rank] for rank in range(round.size)]
        try:
            committed = await self._checkpoints.commit(round.task, parts, round.finder)
        except JobsctlError:
            round.number, round.answers, round.calls = 0, {}, {}
            raise
        if any(attempt_of(key) != round.attempt for key in committed.freed):
            self._storage_gc.hurry(round.task)
        if new := committed.checkpoint:
            saved = CheckpointSaved(round.task.task, round.attempt, new.number, new.at)
            await self._registry.report(round.task.job, saved)
        await self._end(round, CommitResult(0, None, unfinished=committed.unfinished))

    async def _refuse(self, round: _Round, refusal: RefusedPartsError) -> None:
        await self._end(round, CommitResult(0, str(refusal), refusal.is_passing))

    async def _end(self, round: _Round, verdict: CommitResult) -> None:
        """Give each rank that took part the verdict."""
        parts = round.calls | round.answers
        round.number, round.answers, round.calls = 0, {}, {}
        needed = defaultdict(list)
        for key in await self._checkpoints.objects(round.task):
            needed[key[: key.rfind("/") + 1]].append(key)
        for rank, part in parts.items():
            packs = sorted(needed[round.task.checkpoints_of(round.attempt, rank)])
            await self._send(round, rank, replace(verdict, serial=part.serial, needed=packs))

    async def _send(self, round: _Round, rank: int, message: Message) -> None:
        if send := self._connected.get(round.names.get(rank, "")):
            await send(message)
