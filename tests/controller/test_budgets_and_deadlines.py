"""Budgets and deadlines with real processes, on a `local` that has prices."""

from dataclasses import replace

import pytest

from jobsctl import Status
from jobsctl.providers.local.provider import LocalProvider
from tests.harness import REPOSITORY
from tests.plugins import write_distribution

pytestmark = pytest.mark.slow
DOLLAR_A_SECOND = 3600


class Priced(LocalProvider):
    async def offers(self, task, candidate):
        price = DOLLAR_A_SECOND / (4 if candidate.use_spot else 1)
        prices = {"price": price, "on_demand_price": DOLLAR_A_SECOND}
        offers = await super().offers(task, candidate)
        return [replace(offer, cloud="priced", **prices) for offer in offers]

    def _machine(self, name):
        return replace(super()._machine(name), cloud="priced")


@pytest.fixture
def priced(installation, monkeypatch):
    write_distribution(
        installation.path,
        {"jobsctl.providers": {"priced": "tests.controller.test_budgets_and_deadlines:Priced"}},
    )
    monkeypatch.setenv("PYTHONPATH", f"{installation.path}:{REPOSITORY}")
    return installation


async def test_a_budget_holds_through_a_preemption_and_a_restart(priced):
    script = "trap 'echo saved; exit 0' TERM; echo up; sleep 600 & wait"
    job = await priced.submit(script, resources={"infra": "priced"}, job={"budget": 12})
    await priced.until_logged(job, "up")
    await job.preempt()
    await priced.until_logged(job, "up", times=2)
    await priced.kill_controller()
    result = await job.wait()
    assert (result.status, result.recoveries) == (Status.FAILED, 1)
    assert "job.budget" in result.reason and result.cost >= 12
    assert (await priced.lines(job))[-1] == "saved"


@pytest.mark.parametrize(("deadline", "spot"), [("30h", True), ("10h5m", False)])
async def test_a_deadline_uses_spot_only_with_slack(priced, deadline, spot):
    limits = {"deadline": deadline, "expected_duration": "10h"}
    file = priced.write(
        "job.yaml", {"run": "sleep 1", "resources": {"infra": "priced"}, "job": limits}
    )
    assert "at worst, on demand" in priced.cli("submit", "-y", file).stderr
    assert [attempt.spot for attempt in (await priced.client.job(1).info()).attempts] == [spot]
    assert ("75% less than" in priced.cli("show", 1).stdout) == spot
