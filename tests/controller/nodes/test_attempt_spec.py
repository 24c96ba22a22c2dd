"""The attempt spec that a node is sent."""

import pytest

from jobsctl.controller.nodes.attempt_spec import build_attempt_spec
from tests.lifecycle.driver import Driver


@pytest.mark.parametrize(
    ("autostop", "kept", "seconds"),
    [
        (None, None, None),
        (0, None, 0),
        (False, None, 7 * 86400),
        (None, "1m", 600),
        (None, "1h", 3600),
        (2, "1m", 120),
    ],
)
def test_keeping_a_failed_machine_only_ever_delays_its_autostop(autostop, kept, seconds):
    driver = Driver(resources={"autostop": autostop}, job={"keep_on_failure": kept})
    driver.start()
    (node,) = driver.task.active_nodes
    facts = {"cloud_name": "Cloud", "secrets": {}, "output_offset": 0, "now": driver.now}
    spec = build_attempt_spec(driver.job, driver.task, node, node.assignment, **facts)
    assert spec.idle_seconds == seconds
