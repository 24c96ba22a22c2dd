from argparse import Namespace

import pytest

from bench import checkpoints
from tests.storage.servers import tool


@pytest.mark.trainers
@pytest.mark.timeout(400)
async def test_trainers_come_through_preemptions_at_random_moments():
    if not tool("minio"):
        pytest.skip("minio is not installed: run .ci/install-stores")
    figures = await checkpoints.measure(Namespace(preemptions=6, seed=0, trainer=["dcp"]))
    assert figures["preemptions"]["by store"] == {"directory": 3, "MinIO": 3}
    assert figures["preemptions"]["fell in a write"] > 0
    assert set(figures["faults"].values()) == {0}, figures
    assert figures["with notice"]["not resumed from the newest complete checkpoint"] == 0, figures
