"""Preempts real trainers at random moments, and checks what each then resumes from.

The trainers are the tiny ones of tests/trainers/workloads. Each writes a checkpoint every two or
three seconds, pauses in the middle of it, and keeps its own record of what it wrote and read.
"""

import argparse
import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import tests.conftest  # noqa: F401 (it points every cloud's SDK at loopback)
from jobsctl import Status
from tests.harness import open_installation
from tests.storage.servers import Minio, tool
from tests.trainers import harness
from tests.trainers.harness import EndedEarlyError, Training, Write, while_running

# Those that are slow to start get fewer.
SHARES = {"trainer": 28, "lightning": 26, "dcp": 22, "trainer-two-nodes": 16, "ray": 8}
AIMS = {"in a write": 40, "just after a write": 20, "anywhere": 32, "while starting": 8}
STORES = ("directory", "MinIO")
JOBS_AT_ONCE = 2
MAX_FOR_ONE_JOB = 15
SLOW_SECONDS = 2  # a checkpoint that takes longer to be stored is named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preemptions", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trainer", action="append", choices=SHARES, help="all, unless given")


@dataclass
class Preemption:
    trainer: str
    store: str
    aim: str
    notice: bool
    node: int
    fraction: float  # how far into the span that it is aimed at
    attempt: int = 0
    at: float = 0.0


@dataclass(frozen=True)
class Outcome:
    preemption: Preemption
    in_a_write: bool
    missed: list[Write]  # complete, and newer than the one that was resumed from
    is_sound: bool  # every rank resumed from one complete checkpoint, no older than the last time


async def measure(arguments: argparse.Namespace) -> dict:
    if not harness.is_installed():
        sys.exit(harness.NOT_INSTALLED)
    if not tool("minio"):
        sys.exit("MinIO is not installed: run .ci/install-stores")
    began = time.monotonic()
    plans = _plan(arguments)
    totals = Totals(arguments.preemptions)
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in ("data", *STORES):
            (scratch / name).mkdir()
        minio = stack.enter_context(Minio(scratch / "data").running())
        stack.enter_context(mock.patch.dict(os.environ, minio.variables))
        installations = {
            name: await stack.enter_async_context(open_installation(scratch / name))
            for name in STORES
        }
        installations["MinIO"].configure({"jobs": {"bucket": minio.create("checkpoints")}})

        async def work() -> None:
            while plans:
                seed, plan = plans.pop(0)
                training = await Training.submit(
                    installations[plan[0].store], plan[0].trainer, seed
                )
                await _run(training, plan, totals)

        async with asyncio.TaskGroup() as group:
            for _ in range(JOBS_AT_ONCE):
                group.create_task(work())
    return totals.figures() | {"seconds": time.monotonic() - began}


def _plan(arguments: argparse.Namespace) -> list[tuple[int, list[Preemption]]]:
    """Each job's seed and preemptions, the longest first."""
    chance = random.Random(arguments.seed)
    counts = dict.fromkeys(arguments.trainer or SHARES, 0)
    for _ in range(arguments.preemptions):
        counts[min(counts, key=lambda trainer: (counts[trainer] + 0.5) / SHARES[trainer])] += 1
    plans = []
    for trainer, count in counts.items():
        jobs = min(count, len(STORES) * -(-count // (len(STORES) * MAX_FOR_ONE_JOB)))
        for index in range(jobs):
            store = STORES[len(plans) % len(STORES)]
            plan = [
                Preemption(
                    trainer,
                    store,
                    aim=chance.choices(list(AIMS), list(AIMS.values()))[0],
                    notice=chance.random() < 0.4,
                    node=chance.randrange(harness.WORKLOADS[trainer].nodes),
                    fraction=chance.random(),
                )
                for _ in range(index, count, jobs)
            ]
            plans.append((chance.getrandbits(32), plan))
    return sorted(plans, key=lambda each: -len(each[1]))


async def _run(training: Training, plan: list[Preemption], totals: "Totals") -> None:
    job, dealt = training.job, []
    try:
        for preemption in plan:
            preemption.attempt = await _await_moment(
                training, preemption, after=dealt[-1].attempt if dealt else 0
            )
            if preemption is plan[-1]:
                training.finish_after(preemption.attempt)
            preemption.at = time.time()
            notice = harness.NOTICE_SECONDS if preemption.notice else None
            await job.preempt(notice=notice, node=preemption.node)
            dealt.append(preemption)
            totals.announce(preemption)
        await asyncio.wait_for(job.wait(), 180)
    except (EndedEarlyError, TimeoutError) as error:
        _say(f"{plan[0].trainer} on {plan[0].store} did not finish: {error!r:.3000}")
        await job.cancel()
    await totals.add(training, dealt)


async def _await_moment(training: Training, preemption: Preemption, after: int) -> int:
    """Return the number of the attempt that is running, at the moment to preempt it."""

    async def running() -> int | None:
        attempts = (await training.job.info()).attempts
        live = (a.number for a in attempts if a.running_at and not a.ended_at)
        return next((number for number in live if number > after), None)

    def writes() -> list[Write]:
        return [write for write in training.writes() if write.attempt > after]

    if preemption.aim == "while starting":
        await while_running(training.job, running)
        start, span = time.time(), 3.0
    elif preemption.aim == "anywhere":
        entries = await training.until(
            lambda: [entry for entry in training.entries("resumed") if entry["attempt"] > after]
        )
        start, span = entries[0]["at"], 6.0
    elif preemption.aim == "in a write":
        # The second, so that there is a recent checkpoint to lose.
        write, *_ = await training.until(lambda: writes()[1:])
        start, span = write.began, write.pause
    else:
        write, *_ = await training.until(lambda: [write for write in writes() if write.complete])
        start, span = write.complete, 1.5
    await asyncio.sleep(start + preemption.fraction * span - time.time())
    return await while_running(training.job, running)


def _judge(training: Training, preemption: Preemption) -> Outcome | None:
    """None if no later attempt came as far as resuming."""
    entries = training.entries("resumed")
    if not (later := [entry for entry in entries if entry["attempt"] > preemption.attempt]):
        return None
    step = later[0]["step"]
    by_each_rank = {entry["step"] for entry in later if entry["attempt"] == later[0]["attempt"]}
    before = max((e["step"] for e in entries if e["attempt"] <= preemption.attempt), default=0)
    writes = [write for write in training.writes() if write.attempt == preemption.attempt]
    # One that was preempted while starting wrote nothing, so an earlier attempt's counts too.
    whole = {w.step for w in training.writes() if w.complete and w.attempt <= preemption.attempt}
    return Outcome(
        preemption,
        in_a_write=any(w.began <= preemption.at < (w.complete or float("inf")) for w in writes),
        missed=[
            write
            for write in writes
            if write.complete
            and write.step > step
            and (preemption.notice or write.complete <= preemption.at)
        ],
        is_sound=by_each_rank == {step} and step >= before and step in {0, *whole},
    )


class Totals:
    def __init__(self, planned: int) -> None:
        self._planned = planned
        self._dealt: list[Preemption] = []
        self._outcomes: list[Outcome] = []
        self._delays: list[float] = []
        self._jobs = self._failed = self._rollbacks = 0

    def announce(self, preemption: Preemption) -> None:
        self._dealt.append(preemption)
        _say(f"{len(self._dealt)}/{self._planned} {_describe(preemption)}")

    async def add(self, training: Training, dealt: list[Preemption]) -> None:
        info = await training.installation.finalized(training.job)
        self._jobs += 1
        if info.status is not Status.SUCCEEDED:
            self._failed += 1
            lines = await training.installation.lines(training.job)
            _say("\n".join([f"{info.name} is {info.status}: {info.reason}", *lines[-60:]]))
        self._rollbacks += sum("rolling back" in (each.reason or "") for each in info.attempts)
        for outcome in filter(None, (_judge(training, preemption) for preemption in dealt)):
            self._outcomes.append(outcome)
            if not outcome.is_sound:
                _say(f"resumed from a wrong checkpoint: {_describe(outcome.preemption)}")
            elif outcome.missed and outcome.preemption.notice:
                _say(f"lost step {outcome.missed[-1].step}: {_describe(outcome.preemption)}")

        events = training.installation.client.events(training.job.id)
        saves = [event async for event in events if event.kind == "CheckpointSaved"]
        for write in training.writes():
            # What was written after the pause is this checkpoint, or a newer one.
            stored = [
                event.at
                for event in saves
                if write.complete
                and event.data["attempt"] == write.attempt
                and event.data["at"] >= write.began + write.pause
                and event.at >= write.complete
            ]
            if stored:
                self._delays.append(delay := min(stored) - write.complete)
                if delay > SLOW_SECONDS:
                    _say(f"stored after {delay:.1f} s: {info.name}, {write}")

    def figures(self) -> dict:
        sudden = [each for each in self._outcomes if not each.preemption.notice]
        warned = [each for each in self._outcomes if each.preemption.notice]
        ages = [each.preemption.at - write.complete for each in sudden for write in each.missed]
        return {
            "jobs": self._jobs,
            "preemptions": {
                "in all": len(self._dealt),
                **{
                    f"by {field}": dict(Counter(getattr(each, field) for each in self._dealt))
                    for field in ("trainer", "store", "aim")
                },
                "fell in a write": sum(each.in_a_write for each in self._outcomes),
            },
            "faults": {
                "jobs failed": self._failed,
                "rollbacks": self._rollbacks,
                "resumed from a wrong checkpoint": sum(not o.is_sound for o in self._outcomes),
            },
            "without notice": {
                **_counts(sudden),
                "greatest age of a complete checkpoint not resumed from, s": max(
                    ages, default=None
                ),
            },
            "with notice": _counts(warned),
            "seconds from complete to stored": {
                "checkpoints": len(self._delays),
                "median": statistics.median(self._delays) if self._delays else None,
                "greatest": max(self._delays, default=None),
            },
        }


def _counts(outcomes: list[Outcome]) -> dict:
    return {
        "preemptions": len(outcomes),
        "fell in a write": sum(each.in_a_write for each in outcomes),
        "not resumed from the newest complete checkpoint": sum(bool(o.missed) for o in outcomes),
    }


def _describe(preemption: Preemption) -> str:
    return (
        f"{preemption.trainer} on {preemption.store}, attempt {preemption.attempt},"
        f" rank {preemption.node}, {preemption.aim},"
        f" {'with' if preemption.notice else 'without'} notice"
    )


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
