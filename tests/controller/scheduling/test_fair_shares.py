"""How the users of one controller share its machines."""

import pytest

from jobsctl import InvalidInputError, JobSpec, Status
from tests.harness import AWAIT_GO
from tests.team import OPEN_TO_ALL


async def test_a_single_job_does_not_wait_behind_another_users_sweep(own_team):
    own_team.owner.configure(OPEN_TO_ALL | {"jobs": {"max_machines": 1}})
    alice, bob = [await own_team.member(name) for name in ("alice", "bob")]
    run = f"SCRATCH={alice.path}; echo alice >> $SCRATCH/order; echo up; {AWAIT_GO}"
    sweep = await alice.client.submit_many(JobSpec(run=run), num_jobs=4)
    await alice.until_logged(sweep[0], "up")
    single = await bob.submit("echo bob >> $SCRATCH/order")
    await bob.until_job(single, lambda info: "jobs.max_machines" in (info.reason or ""))
    (alice.path / "go").touch()
    await sweep.wait()
    assert (alice.path / "order").read_text().split() == ["alice", "bob", *["alice"] * 3]


async def test_a_user_at_their_cap_waits_and_holds_up_nobody_else(own_team):
    team = OPEN_TO_ALL["team"] | {"max_machines_per_user": 1}
    own_team.owner.configure(OPEN_TO_ALL | {"team": team})
    alice, bob = [await own_team.member(name) for name in ("alice", "bob")]
    _, second = [await alice.submit(AWAIT_GO) for _ in range(2)]
    await alice.until_job(second, lambda info: "max_machines_per_user is 1" in (info.reason or ""))
    assert (await bob.run("true"))[0].status is Status.SUCCEEDED
    with pytest.raises(InvalidInputError, match="exceeds a cap by itself"):
        await bob.submit("true", num_nodes=2)
    (alice.path / "go").touch()
    assert (await second.wait()).status is Status.SUCCEEDED
