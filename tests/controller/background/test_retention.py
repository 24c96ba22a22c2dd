"""The expiry of old output and events."""

import pytest

import jobsctl
from tests.harness import AWAIT_GO, until


@pytest.mark.slow
async def test_old_output_and_events_expire_and_attempts_stay(installation):
    old, running = (
        await installation.submit("echo old"),
        await installation.submit(f"echo new; {AWAIT_GO}"),
    )
    await installation.finalized(old)
    await installation.until_logged(running, "new")
    installation.stop_controller()
    keys = ("task_logs_gc_retention_hours", "controller_logs_gc_retention_hours")
    installation.configure({"jobs": {"controller": dict.fromkeys(keys, 0)}})
    with installation.home.controller_log.open("a") as log:
        log.write(" " * (33 << 20))

    async def only_attempts_are_left():
        return all(
            [event.kind.startswith("Attempt") async for event in installation.client.events(old.id)]
        )

    await until(only_attempts_are_left)
    assert not (installation.home.logs / str(old.id)).exists()
    with pytest.raises(jobsctl.InvalidInputError, match="was removed"):
        await installation.lines(old)
    assert (await old.info()).attempts[0].cause == "succeeded"
    assert await installation.lines(running) == ["new"]
    assert (await running.info()).attempts
    assert installation.home.controller_log.stat().st_size < 1 << 20
