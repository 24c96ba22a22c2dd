import math
import tomllib

import pytest

from jobsctl.controller.scheduling.strategy_runner import StrategyError, StrategyRunner
from jobsctl.machines import Cause, Offer, Setback
from jobsctl.recovery import Situation, Strategy
from tests.harness import REPOSITORY
from tests.lifecycle.driver import Driver
from tests.plugins import write_distribution

EXAMPLE = REPOSITORY / "examples" / "strategy"


def test_only_repeated_quick_failures_back_off():
    def delay(cause, quick_failures):
        return Strategy().delay(Situation(0, Setback(cause, Offer("c", "r"), 0, quick_failures)))

    assert [delay(Cause.FAILED, n) for n in (0, 1, 2, 3, 4, 10**6)] == [0, 0, 1, 2, 4, 300]
    losses = (Setback(Cause.LOST, Offer("c", "r"), 0, 0, n) for n in (1, 24, 27))
    assert [Strategy().delay(Situation(0, setback)) for setback in losses] == [0, 0, 4]


async def test_a_strategy_that_would_wait_for_ever_is_at_fault(monkeypatch):
    monkeypatch.setattr(Strategy, "delay", lambda self, situation: math.inf)
    driver = Driver()
    with pytest.raises(StrategyError, match="inf seconds"):
        await StrategyRunner(driver.job, driver.task, driver.now).delay()


async def test_a_users_strategy_is_found_by_its_entry_point(installation, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    write_distribution(installation.path, project["entry-points"])
    monkeypatch.setenv("PYTHONPATH", f"{installation.path}:{EXAMPLE}")
    script = "echo up; [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600"
    job = await installation.submit(script, resources={"job_recovery": "stay_put"})
    await installation.until_logged(job, "up")
    await job.preempt()
    assert [attempt.place for attempt in (await job.wait()).attempts] == ["local/east/east-a"] * 2
