"""The reconciler's tasks."""

import asyncio

from jobsctl.controller.reconcile.reconciler import Reconciler
from jobsctl.sim.kernel import Kernel
from tests.lifecycle.driver import Driver


def test_an_effect_that_raises_is_logged_and_retried_until_it_returns(caplog):
    calls = []

    async def execute(job_id, effect):
        calls.append(effect)
        if len(calls) < 3:
            raise RuntimeError("broken")

    async def run():
        reconciler = Reconciler(None, execute)
        reconciler.reconcile(Driver().job)
        await asyncio.sleep(600)
        await reconciler.close()

    Kernel().run(run())
    assert len(calls) == 3
    assert "job=1, effect=Schedule" in caplog.text
