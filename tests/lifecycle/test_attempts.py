import pytest

from jobsctl import Status, events
from jobsctl.lifecycle.effects import Schedule, StartMachines, Terminate
from jobsctl.lifecycle.reasons import job_reason
from jobsctl.machines import Launch, Machine, Refusal, RefusalKind
from jobsctl.protocol.messages import DesiredState, EndReason, Stage
from tests.lifecycle.driver import HERE, THERE, Driver


def restarts(count, **more):
    return {"job_recovery": {"max_restarts_on_errors": count, **more}}


def test_success_takes_exit_0_from_every_rank():
    world = Driver(num_nodes=2)
    head, worker = world.start()
    world.exit(head, 0)
    assert world.job.status is Status.RUNNING
    world.exit(worker, 0)
    assert world.job.status is Status.SUCCEEDED
    world.remove_leavers()
    assert world.job.is_settled


def test_run_waits_for_setup_on_every_rank():
    world = Driver(num_nodes=2)
    head, worker = world.launch()
    world.report(head, Stage.READY)
    assert world.desired_of(head) is DesiredState.PREPARE
    world.report(worker, Stage.READY)
    assert world.desired_of(head) is world.desired_of(worker) is DesiredState.RUN


def test_an_exit_from_an_earlier_attempt_changes_nothing():
    world = Driver(resources=restarts(1))
    (node,) = world.start()
    world.exit(node, 1)
    world.send(events.RestartScheduled(0, 0))
    assert world.task.attempt.number == 2
    assert not world.exit(node, 0, attempt=1)


def test_the_first_restart_reuses_the_node_and_the_second_does_not():
    world = Driver(resources=restarts(5))
    (node,) = world.start()
    world.exit(node, 1)
    world.send(events.RestartScheduled(0, 0))
    world.exit(node, 1)
    assert [effect.machine.name for effect in world.pending(Terminate)] == [node]
    assert world.task.setback.quick_failures == 2


@pytest.mark.parametrize(
    ("stage", "status"), [(Stage.RUN, Status.FAILED), (Stage.SETUP, Status.FAILED_SETUP)]
)
def test_a_failure_with_no_restart_left_is_final(stage, status):
    world = Driver()
    (node,) = world.launch()
    world.exit(node, 3, stage=stage)
    assert (world.job.status, job_reason(world.job)) == (
        status,
        f"`{stage.value}` exited with code 3",
    )
    world.send(events.CancelRequested())
    assert world.job.status is status


def test_a_listed_exit_code_restarts_for_free_but_a_stopped_peers_code_does_not():
    world = Driver(num_nodes=2, resources=restarts(0, recover_on_exit_codes=[42, 143]))
    head, worker = world.start()
    world.exit(head, 42)
    world.stopped(worker)
    assert (world.job.status, world.task.restarts_on_errors) == (Status.RECOVERING, 0)
    world.send(events.RestartScheduled(0, 0))
    world.exit(head, 1)
    world.stopped(worker)
    assert world.job.status is Status.FAILED


def test_a_crash_is_not_judged_until_every_peer_has_answered():
    world = Driver(num_nodes=3)
    head, crashing, vanished = world.start()
    world.exit(crashing, 1)
    world.stopped(head)
    assert world.job.status is Status.RUNNING
    world.lose(vanished)
    assert (world.job.status, world.task.recoveries) == (Status.RECOVERING, 1)


def test_losing_a_rank_that_has_finished_costs_nothing():
    world = Driver(num_nodes=2)
    head, worker = world.start()
    world.exit(worker, 0)
    world.lose(worker)
    world.exit(head, 0)
    assert (world.job.status, world.task.recoveries) == (Status.SUCCEEDED, 0)


def test_one_lost_node_of_eight_is_replaced_beside_the_rest():
    world = Driver(num_nodes=8)
    names = world.start()
    world.lose(names[5])
    for name in names[:5] + names[6:]:
        world.stopped(name)
    (new,) = world.launch()
    assert world.task.attempt.addresses == tuple(
        f"address-of-{name}" for name in [*names[:5], new, *names[6:]]
    )


def test_with_no_replacement_in_the_zone_all_nodes_move():
    world = Driver(num_nodes=2)
    head, worker = world.start()
    world.lose(head)
    world.stopped(worker)
    world.send(events.RestartScheduled(0, 0))
    assert world.pending(Schedule)[0].beside == HERE
    world.send(events.ReplacementTimedOut(0))
    assert [(place.count, place.beside) for place in world.pending(Schedule)] == [(2, None)]


def test_after_a_notice_setup_overlaps_but_run_does_not():
    world = Driver()
    (old,) = world.start()
    world.send(events.PreemptionNoticed(0, old, "going", 120))
    (new,) = world.launch(THERE)
    world.report(new, Stage.READY)
    assert (world.desired_of(old), world.desired_of(new)) == (
        DesiredState.INTERRUPT,
        DesiredState.PREPARE,
    )
    world.report(old, ending=EndReason.INTERRUPTED, code=0)
    assert (world.job.status, world.desired_of(new)) == (Status.RUNNING, DesiredState.RUN)


def test_an_exit_0_that_came_before_the_node_knew_of_its_notice_is_a_success():
    world = Driver()
    (node,) = world.start()
    world.send(events.PreemptionNoticed(0, node, "the provider says so", 120))
    world.exit(node, 0)
    assert (world.job.status, world.task.recoveries) == (Status.SUCCEEDED, 0)


def test_the_peers_of_a_noticed_node_save_too_and_are_kept():
    world = Driver(num_nodes=2)
    head, worker = world.start()
    world.send(events.PreemptionNoticed(0, worker, "going", 120))
    assert world.desired_of(head) is DesiredState.INTERRUPT
    world.stopped(head, EndReason.INTERRUPTED)
    assert [node.machine.name for node in world.task.active_nodes] == [head]


def test_a_node_that_is_given_up_blocks_run_until_it_is_removed():
    world = Driver()
    (old,) = world.start()
    world.lose(old, stopped=False)
    (new,) = world.launch(THERE)
    assert world.desired_of(new) is DesiredState.PREPARE
    world.remove_leavers()
    assert world.desired_of(new) is DesiredState.RUN


def test_a_rebooted_machine_is_a_loss():
    world = Driver()
    (node,) = world.start()
    world.send(events.NodeConnected(0, node, "same-address", "second"))
    assert (world.task.recoveries, len(world.pending(Terminate))) == (1, 1)


def test_running_out_of_memory_is_the_jobs_failure():
    world = Driver()
    (node,) = world.start()
    world.send(events.NodeLost(0, node, "out of memory", jobs_fault=True))
    assert world.job.status is Status.FAILED
    assert "out of memory" in job_reason(world.job)


def test_a_machine_that_never_came_up_is_a_refusal_not_a_recovery():
    world = Driver()
    (node,) = world.launch(connect=False)
    world.lose(node, refusal=Refusal(HERE, RefusalKind.CAPACITY, "deleted"))
    assert (world.job.status, world.task.recoveries) == (Status.PENDING, 0)
    assert [refusal.reason for refusal in world.task.refusals] == ["deleted"]


def test_a_cancel_waits_for_the_launch_in_flight_and_removes_its_machine():
    world = Driver()
    world.send(events.LaunchPlanned(0, Launch("key", HERE, 1, "")))
    world.send(events.CancelRequested())
    assert (world.job.status, len(world.pending(StartMachines))) == (Status.CANCELLING, 1)
    world.send(events.Launched(0, "key", (Machine("key-0", "id", "cloud", "east"),)))
    assert world.job.status is Status.CANCELLING
    world.remove_leavers()
    assert world.job.status is Status.CANCELLED


def test_an_exit_after_a_cancel_is_no_success():
    world = Driver()
    (node,) = world.start()
    world.send(events.CancelRequested())
    world.exit(node, 0)
    world.remove_leavers()
    assert world.job.status is Status.CANCELLED


def test_a_task_is_moved_only_once_it_has_saved_and_its_new_machine_is_ready():
    world = Driver()
    (old,) = world.start()
    assert not world.pending(Schedule)
    world.now += 600
    world.send(events.CheckpointSaved(0, 1, 1))
    assert world.task.progress.saved == 600
    (new,) = world.launch(THERE)
    assert (world.desired_of(old), world.desired_of(new)) == (
        DesiredState.RUN,
        DesiredState.PREPARE,
    )
    world.report(new, Stage.READY)
    assert (world.desired_of(old), world.desired_of(new)) == (
        DesiredState.SAVE,
        DesiredState.PREPARE,
    )
    world.stopped(old)
    assert (world.desired_of(new), world.task.recoveries) == (DesiredState.RUN, 0)


def test_losing_the_standby_leaves_the_running_attempt_alone():
    world = Driver()
    (old,) = world.start()
    world.send(events.CheckpointSaved(0, 1, 1))
    (new,) = world.launch(THERE)
    world.lose(new)
    world.exit(old, 0)
    assert (world.job.status, world.task.recoveries) == (Status.SUCCEEDED, 0)


def test_a_move_does_not_return_to_where_its_machine_can_never_come_up():
    world = Driver()
    world.start()
    world.send(events.CheckpointSaved(0, 1, 1))
    (new,) = world.launch(THERE, connect=False)
    world.lose(new, refusal=(refusal := Refusal(THERE, RefusalKind.PERMANENT, "a bad image")))
    assert [place.ruled_out for place in world.pending(Schedule)] == [(refusal,)]


def test_silence_is_a_stall_only_if_every_rank_is_silent():
    world = Driver(num_nodes=2, job={"stall_timeout": "1m"})
    head, worker = world.start()
    world.report(worker, silent=True)
    assert world.desired_of(worker) is DesiredState.RUN
    world.report(head, silent=True)
    for name in (head, worker):
        world.stopped(name, EndReason.STOPPED)
    assert world.job.status is Status.FAILED
    assert "job.stall_timeout" in job_reason(world.job)
