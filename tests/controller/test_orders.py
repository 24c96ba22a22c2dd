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
def test_keeping_a_failed_machine_only_ever_puts_off_its_autostop(autostop, kept, seconds):
    world = Driver(resources={"autostop": autostop}, job={"keep_on_failure": kept})
    world.start()
    (node,) = world.task.active_nodes
    facts = {"cloud_name": "Cloud", "secrets": {}, "output_offset": 0, "now": world.now}
    assert (
        build_attempt_spec(world.job, world.task, node, node.assignment, **facts).idle_seconds
        == seconds
    )
