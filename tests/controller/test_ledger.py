"""Events that wait together share a write, and nothing else."""

import asyncio

import pytest

from jobsctl import JobsctlError, JobSpec, Status
from jobsctl.clock import Clock
from jobsctl.controller.reconcile.registry import Ledger
from jobsctl.events import CancelRequested, CapacityAwaited
from jobsctl.lifecycle import job as lifecycle
from jobsctl.lifecycle.model import Identity, Request, TaskPlan
from jobsctl.state.database import Database
from jobsctl.state.jobs import JobStore


@pytest.fixture
async def ledger(tmp_path):
    database = Database(tmp_path / "state.db")
    ledger = Ledger(JobStore(database), Clock())
    for job_id in ledger.next_ids(2):
        request = Request(job_id, JobSpec(run="work"), (TaskPlan(((0, "cloud"),)),), "me", "", 1)
        await ledger.add([lifecycle.submit(job_id, request, Identity(job_id, 1))], None, None)
    yield ledger
    await ledger.close()
    await database.close()


async def statuses(ledger):
    return [job.status for job in await ledger.store.some([1, 2])]


async def test_events_for_one_job_apply_in_order(ledger):
    events = CapacityAwaited(0, "full", (), None), CancelRequested("one"), CancelRequested("two")
    await asyncio.gather(*(ledger.record(1, event) for event in events))
    messages = [event.message for event in await ledger.store.events(1, 0)]
    assert messages[1:] == ["Waiting: full", "Cancelling: one", "The job is CANCELLED"]


async def test_an_event_that_cannot_be_stored_fails_alone(ledger):
    bad, good = ledger.record(1, CancelRequested("\udc80")), ledger.record(2, CancelRequested())
    error, _ = await asyncio.gather(bad, good, return_exceptions=True)
    assert isinstance(error, JobsctlError)
    assert await statuses(ledger) == [Status.PENDING, Status.CANCELLED]
    assert list(ledger.active) == [1]


async def test_neither_a_caller_that_leaves_nor_an_observer_that_raises_loses_a_change(ledger):
    seen = []
    ledger.observers += [lambda step: 1 / 0, lambda step: seen.append(step.job.id)]
    caller = asyncio.create_task(ledger.record([1, 2], CancelRequested()))
    await asyncio.sleep(0)
    caller.cancel()
    await ledger.close()
    assert (await statuses(ledger), seen, ledger.active) == ([Status.CANCELLED] * 2, [1, 2], {})
