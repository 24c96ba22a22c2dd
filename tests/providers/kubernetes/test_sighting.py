"""What a pod's status means, for states that the test cluster cannot be brought into."""

import pytest

from jobsctl.machines import RefusalKind
from jobsctl.providers.base import Condition
from jobsctl.providers.kubernetes.final_state import unread_output
from jobsctl.providers.kubernetes.pod import TERMS_ANNOTATION, Pod, Terms
from jobsctl.providers.kubernetes.pod_status import PodStatus

RUNNING = {"running": {}}
KILLED = {"terminated": {"exitCode": 137, "reason": "Error"}}
BANNER = b"jobsctl: the job's output follows\n"


def seen(state, conditions=None, has_run_before=False, absent=False, **status):
    """As first seen at the time 1."""
    terms = Terms(provision_seconds=60, has_run_before=has_run_before)
    metadata = {"name": "a", "uid": "u", "resourceVersion": "1"}
    status["containerStatuses"] = [{"name": "job", "state": state}]
    status["conditions"] = [{"type": k, "status": v} for k, v in (conditions or {}).items()]
    pod = Pod.parse(
        {
            "metadata": metadata | {"annotations": {TERMS_ANNOTATION: str(terms)}},
            "spec": {"nodeName": "n", "terminationGracePeriodSeconds": 30},
            "status": status,
        }
    )
    sighting = PodStatus(pod, 1)
    sighting.update(pod, 1, absent)
    return sighting


@pytest.mark.parametrize("kind", ["DisruptionTarget", "TerminationTarget"])
def test_a_disruption_is_a_notice_unless_withdrawn(kind):
    state = seen(RUNNING, {kind: "True"}).state(11)
    assert (state.condition, state.seconds_left) == (Condition.DOOMED, 20)
    assert seen(RUNNING, {kind: "False"}).state(11).condition is Condition.RUNNING


def test_a_pod_whose_node_fell_silent_is_unhealthy():
    state = seen(RUNNING, {"ContainersReady": "True", "Ready": "False"}).state(2)
    assert state.condition is Condition.UNHEALTHY


@pytest.mark.parametrize(
    ("sighting", "jobs_fault"),
    [
        (seen({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}), True),
        (seen(KILLED, reason="Evicted", message="over its storage limit"), True),
        (seen(KILLED, {"DisruptionTarget": "True"}, reason="Evicted"), False),
        (seen({}, phase="Failed", reason="OutOfcpu"), False),
        (seen({"terminated": {"exitCode": 255, "reason": "Unknown"}}), False),
    ],
)
def test_whose_fault_an_ending_is(sighting, jobs_fault):
    state = sighting.state(2)
    assert (state.condition, state.jobs_fault) == (Condition.GONE, jobs_fault)


def test_absence_alone_is_no_proof():
    sighting = seen(RUNNING, absent=True)
    assert sighting.state(10_000).condition is Condition.DOOMED
    assert not sighting.a_ready_node_has_killed_it(55)  # a dead node would still look ready
    assert sighting.a_ready_node_has_killed_it(65)


def test_a_missing_image_is_given_up_at_once():
    waiting = {"reason": "ErrImagePull", "message": "docker.io/library/pyhton:3: not found"}
    state = seen({"waiting": waiting}).state(2)
    assert (state.condition, state.refusal) == (Condition.DOOMED, RefusalKind.PERMANENT)


@pytest.mark.parametrize(
    ("has_run_before", "refusal"), [(False, RefusalKind.PERMANENT), (True, RefusalKind.CAPACITY)]
)
def test_a_registrys_outage_never_fails_a_job_that_has_run(has_run_before, refusal):
    waiting = {"reason": "ImagePullBackOff", "message": "503 Service Unavailable"}
    sighting = seen({"waiting": waiting}, has_run_before=has_run_before)
    assert sighting.state(30).condition is Condition.BOOTING
    state = sighting.state(62)
    assert (state.condition, state.refusal) == (Condition.DOOMED, refusal)
    assert "503" in state.reason


@pytest.mark.parametrize(
    ("log", "size", "unread"),
    [
        (BANNER + b"earlier attempt\n0123456789", 10, (4, b"456789")),
        (BANNER + b"0123456789", None, (4, b"456789")),
        (b"789", 10, (7, b"789")),
        (b"rotated, so nothing says where this lies", None, (4, b"")),
    ],
)
def test_output_is_taken_up_where_the_link_left_off(log, size, unread):
    assert unread_output(log, 4, size) == unread
