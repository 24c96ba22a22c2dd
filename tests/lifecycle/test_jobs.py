import pytest

from jobsctl import Status, events
from jobsctl.lifecycle.accounting import cost_at, nearest_limit
from jobsctl.lifecycle.effects import Terminate
from jobsctl.lifecycle.reasons import job_reason
from jobsctl.protocol.messages import DesiredState
from tests.lifecycle.driver import THERE, Driver

HOUR = 3600
TASKS = [{"name": name, "run": "work"} for name in ("first", "second")]


def test_a_failure_cancels_the_rest_of_a_pipeline():
    world = Driver(tasks=TASKS)
    world.exit(*world.start(), 1)
    assert [task.status for task in world.job.tasks] == [Status.FAILED, Status.CANCELLED]
    assert world.job.status is Status.FAILED


def test_a_task_without_run_needs_no_machine():
    assert Driver(tasks=[{"setup": "never"}]).job.status is Status.SUCCEEDED


def test_a_group_starts_together_and_ends_a_delay_after_its_primary():
    world = Driver(
        name="g",
        execution="parallel",
        primary_tasks=["first"],
        termination_delay="30s",
        tasks=TASKS,
    )
    (first,) = world.launch(task=0)
    assert world.desired_of(first) is DesiredState.PREPARE
    (second,) = world.launch(task=1)
    assert world.desired_of(first) is DesiredState.RUN
    world.exit(first, 0)
    world.pass_time(29)
    assert world.desired_of(second) is DesiredState.RUN
    world.pass_time(1)
    world.stopped(second)
    assert world.job.status is Status.SUCCEEDED


def test_a_helper_that_fails_does_not_fail_its_group():
    world = Driver(name="g", execution="parallel", primary_tasks=["first"], tasks=TASKS)
    (first,), (second,) = world.launch(task=0), world.launch(task=1)
    world.exit(second, 1)
    world.exit(first, 0)
    assert world.job.status is Status.SUCCEEDED


def test_the_bill_runs_from_each_launch_to_each_loss():
    world = Driver()
    (node,) = world.start()
    world.pass_time(2 * HOUR)
    world.lose(node)
    world.pass_time(HOUR)
    world.start(THERE)
    world.pass_time(HOUR)
    bill = cost_at(world.task, world.now)
    assert (bill.dollars, bill.on_demand) == (2 * 1 + 2, 2 * 4 + 2)


def test_limits_span_attempts():
    world = Driver(job={"max_duration": "10h", "budget": 6})
    (node,) = world.start()
    world.pass_time(2 * HOUR)
    world.lose(node)
    world.start(THERE)
    assert nearest_limit(world.job, world.task, world.now) == (
        "job.budget",
        pytest.approx(2 * HOUR),
    )


@pytest.mark.parametrize("shorter", [{}, {"max_duration": "10m"}])
def test_a_budget_also_ends_machines_that_never_boot(shorter):
    world = Driver(job={"budget": 1, **shorter})
    world.launch(connect=False)
    world.pass_time(HOUR + 1)
    assert (world.job.status, job_reason(world.job)) == (
        Status.FAILED,
        "stopped by its limit job.budget",
    )


def test_a_job_that_ended_in_time_is_not_failed_by_a_late_controller():
    world = Driver(job={"max_duration": "1h"})
    (node,) = world.start()
    world.pass_time(5 * HOUR)
    world.exit(node, 0)
    assert world.job.status is Status.SUCCEEDED


def test_the_scheduling_limit_ends_only_the_first_wait():
    world = Driver(job={"wait_for_scheduling_timeout": "1m"})
    world.pass_time(60)
    assert world.job.status is Status.CANCELLED
    world = Driver(job={"wait_for_scheduling_timeout": "1m"})
    world.lose(*world.start())
    world.pass_time(HOUR)
    assert world.job.status is Status.RECOVERING


@pytest.mark.parametrize(
    "end", [lambda w: w.pass_time(600), lambda w: w.send(events.CancelRequested())]
)
def test_a_failed_jobs_machine_is_kept_until_its_time_or_a_cancel(end):
    world = Driver(job={"keep_on_failure": "10m"})
    world.exit(*world.start(), 1)
    assert (world.job.status, world.pending(Terminate)) == (Status.FAILED, [])
    end(world)
    assert (world.job.status, len(world.pending(Terminate))) == (Status.FAILED, 1)
