"""Which pools there are, and what the ledger says of their workers, jobs and slots."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from jobsctl.controller.pools.allocation import Slot
from jobsctl.errors import InvalidInputError
from jobsctl.lifecycle.model import Job, Node, NodePhase
from jobsctl.protocol.messages import DesiredState, Stage
from jobsctl.providers.base import Context
from jobsctl.state.pools import PoolRecord

_MOST_FAILURES = 3
# A slot that was set aside is given back if no launch has been stored for it by then.
_RESERVATION_SECONDS = 5


@dataclass
class Members:
    """Of one pool, until they have settled. They may outlast it for a moment."""

    workers: dict[int, Job] = field(default_factory=dict)
    jobs: dict[int, Job] = field(default_factory=dict)


class PoolIndex:
    def __init__(self, context: Context, pools: list[PoolRecord]) -> None:
        self.pools = {pool.name: pool for pool in pools}
        self.members: defaultdict[str, Members] = defaultdict(Members)
        self.retiring: set[int] = set()  # workers whose cancel is on its way to the disk
        self._context = context
        self._workers: dict[int, Job] = {}
        self._slots_of_job: dict[int, dict[str, Slot]] = {}
        self._slots_on: defaultdict[int, dict[str, tuple[Slot, int]]] = defaultdict(dict)

    def get(self, name: str) -> PoolRecord:
        if name not in self.pools:
            known = f", only {', '.join(sorted(self.pools))}" if self.pools else ""
            raise InvalidInputError(
                f"There is no pool {name}{known}. `jobsctl pool apply` makes one."
            )
        return self.pools[name]

    def observe(self, job: Job) -> None:
        if name := job.request.worker_of:
            self._observe_worker(name, job)
        elif name := job.request.pool:
            self._observe_job(name, job)

    def wanted_workers(self, pool: PoolRecord) -> list[Job]:
        """Those made from its current file, up to its size. Any others take no more jobs."""
        current = [
            worker
            for worker in self.members[pool.name].workers.values()
            if not worker.outcome and worker.id not in self.retiring
            if worker.request.plans == pool.request.plans
        ]
        return sorted(current, key=lambda w: (not ready_node(w), w.id))[: pool.max_workers]

    def slots_on(self, worker_id: int) -> list[Slot]:
        return [slot for slot, _ in self._slots_on.get(worker_id, {}).values()]

    def jobs_on(self, worker_id: int) -> list[int]:
        return sorted({job_id for _, job_id in self._slots_on.get(worker_id, {}).values()})

    def host_of(self, slot: Slot) -> Node | None:
        """None is proof that the slot's processes are gone."""
        worker = self._workers.get(slot.worker)
        nodes = worker.tasks[0].nodes.values() if worker else ()
        return next(
            (n for n in nodes if n.assignment and n.assignment.attempt == slot.attempt), None
        )

    def reserve(self, job_id: int, slot: Slot) -> None:
        def expire() -> None:
            if self._slots_of_job.get(job_id, {}).get(slot.name) != slot:
                self._release(slot)

        self._slots_on[slot.worker][slot.name] = slot, job_id
        asyncio.get_running_loop().call_later(_RESERVATION_SECONDS, expire)

    def _observe_worker(self, name: str, worker: Job) -> None:
        took_jobs = worker.id in self._workers and reachable_node(self._workers[worker.id])
        self._workers[worker.id] = self.members[name].workers[worker.id] = worker
        if worker.is_settled:
            del self._workers[worker.id], self.members[name].workers[worker.id]
            self.retiring.discard(worker.id)
        if not reachable_node(worker):
            for slot in self.slots_on(worker.id):
                self._context.machine_changed(slot.name)
        elif not took_jobs:
            self._context.capacity_freed()

    def _observe_job(self, name: str, job: Job) -> None:
        self.members[name].jobs[job.id] = job
        if job.is_settled:
            del self.members[name].jobs[job.id]
        ids = [node.machine.id for task in job.tasks for node in task.nodes.values()]
        ids += [id for task in job.tasks if task.launch for id in task.launch.request.split()]
        held = {slot.name: slot for slot in map(Slot.parse, ids)}
        for slot in self._slots_of_job.pop(job.id, {}).values():
            if slot.name not in held:
                self._release(slot)
        if held:
            self._slots_of_job[job.id] = held
        for slot in held.values():
            self._slots_on[slot.worker][slot.name] = slot, job.id

    def _release(self, slot: Slot) -> None:
        if self._slots_on[slot.worker].pop(slot.name, None):
            self._context.capacity_freed()
        if not self._slots_on[slot.worker]:
            del self._slots_on[slot.worker]


def ready_node(worker: Job) -> Node | None:
    """The worker's node, if it has done `setup` and is not being stopped."""
    for node in worker.tasks[0].nodes_with(NodePhase.ACTIVE):
        if node.assignment and (node.assignment.desired, node.assignment.stage) == (
            DesiredState.RUN,
            Stage.RUN,
        ):
            return node
    return None


def reachable_node(worker: Job) -> Node | None:
    node = ready_node(worker)
    return node if node and not node.status_message else None


def trouble_of(pool: PoolRecord) -> str | None:
    if len(pool.failures) < _MOST_FAILURES:
        return None
    return (
        f"its workers keep failing ({pool.last_failure}), so it starts no more until it is"
        f" applied again; see `jobsctl pool logs {pool.name}`"
    )
