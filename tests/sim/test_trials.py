import os
import subprocess
import sys
from dataclasses import replace

import pytest

from jobsctl.controller.logs.log_file import LogFile
from jobsctl.controller.nodes.gc import MachineGC
from jobsctl.controller.secret_box import SecretBox
from jobsctl.events import CancelRequested
from jobsctl.lifecycle import attempt_ops, attempts, nodes
from jobsctl.protocol.messages import DesiredState
from jobsctl.sim.faults.scenario import run_scenario
from jobsctl.state.jobs import JobRepository

QUICK_SEEDS = 24


@pytest.mark.parametrize("seed", range(QUICK_SEEDS))
def test_the_promises_hold(seed):
    assert run_scenario(seed).violations == []


@pytest.mark.slow
@pytest.mark.parametrize("first", range(QUICK_SEEDS, QUICK_SEEDS + 300, 20))
def test_the_promises_hold_for_more_seeds(first):
    verdicts = map(run_scenario, range(first, first + 20))
    assert {verdict.seed: verdict.violations for verdict in verdicts if verdict.violations} == {}


def test_a_seed_replays_exactly():
    assert run_scenario(1).history == run_scenario(1).history != run_scenario(2).history


@pytest.mark.slow
def test_a_seed_replays_exactly_in_another_process():
    code = "from jobsctl.sim.faults.scenario import *; print(*(run_trial(n).digest for n in range(12)))"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    )
    assert first == second


def a_restart_forgets_waiting_jobs(patch):
    async def unsettled(self, real=JobRepository.unsettled):
        await self.database.write(lambda c: c.execute("DELETE FROM jobs WHERE status = 'PENDING'"))
        return await real(self)

    patch.setattr(JobRepository, "unsettled", unsettled)


def cancels_are_not_stored(patch):
    async def save(self, steps, real=JobRepository.save):
        await real(self, [s for s in steps if not isinstance(s.events[0], CancelRequested)])

    patch.setattr(JobRepository, "save", save)


def a_reconnection_counts_as_a_reboot(patch):
    def connect(step, task, node, event, real=nodes._connect):
        real(step, task, node, replace(event, incarnation=str(step.now)))

    patch.setattr(nodes, "_connect", connect)


def run_does_not_wait_for_the_last_attempt(patch):
    def run_at_once(task):
        for node in task.active_nodes:
            if node.assignment and node.assignment.desired is DesiredState.PREPARE:
                node.assignment = replace(node.assignment, desired=DesiredState.RUN)

    patch.setattr(attempts, "run_if_safe", run_at_once)


def orphans_are_left(patch):
    patch.setattr(MachineGC, "_unclaimed", lambda self, machines: [])


def any_exit_is_a_success(patch):
    patch.setattr(attempts, "_is_success", lambda report: True)


def a_crash_is_judged_before_its_peers_answer(patch):
    def judge(step, task, attempt, real=attempts._judge):
        if failures := {rank: r for rank, r in attempt.results.items() if r.exit_code}:
            attempt_ops.halt(step, task, attempt, DesiredState.STOP, attempt_ops.STOP_GRACE)
            return attempts._fail(step, task, attempt, failures)
        return real(step, task, attempt)

    patch.setattr(attempts, "_judge", judge)


def output_is_resumed_a_byte_late(patch):
    def size(self, real=LogFile.size.fget):
        return (length := real(self)) and length + 1

    patch.setattr(LogFile, "size", property(size))


def secrets_are_stored_in_clear(patch):
    patch.setattr(SecretBox, "seal", lambda self, secrets: repr(secrets).encode())
    patch.setattr(SecretBox, "unseal", lambda self, sealed: [{}, {}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("promise", "plant"),
    [
        ("P1", a_restart_forgets_waiting_jobs),
        ("P1", cancels_are_not_stored),
        ("P2", a_reconnection_counts_as_a_reboot),
        ("P3", run_does_not_wait_for_the_last_attempt),
        ("P4", orphans_are_left),
        ("P5", any_exit_is_a_success),
        ("P6", a_crash_is_judged_before_its_peers_answer),
        ("P7", output_is_resumed_a_byte_late),
        ("P8", secrets_are_stored_in_clear),
    ],
)
def test_a_planted_fault_is_caught(promise, plant, monkeypatch):
    plant(monkeypatch)
    found = (violation for seed in range(200) for violation in run_scenario(seed).violations)
    assert any(violation.promise == promise for violation in found)
