"""How a job gets its nodes."""

import pytest

from jobsctl.lifecycle.model import Request
from jobsctl.spec import JobSpec


@pytest.mark.parametrize(
    ("fields", "owns_machines", "is_worker", "spread_key"),
    [
        ({}, True, False, None),
        ({"size": 3}, True, False, 7),
        ({"worker_of": "warm"}, True, True, "warm"),
        ({"pool": "warm"}, False, False, None),
    ],
)
def test_placement_follows_from_the_stored_fields(fields, owns_machines, is_worker, spread_key):
    request = Request(7, JobSpec(run="work"), (), "user", "", 0, **fields)
    assert request.kind.owns_machines is owns_machines
    assert request.kind.is_worker is is_worker
    assert request.spread_key == spread_key
