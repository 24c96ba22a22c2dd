import asyncio

import pytest

from jobsctl.aio import retry
from jobsctl.sim.kernel import Kernel, Process


def test_a_year_passes_at_once():
    kernel = Kernel()
    assert kernel.run(asyncio.sleep(365 * 86400, "done")) == "done"
    assert kernel.now == pytest.approx(365 * 86400)


def test_a_killed_process_runs_no_finally():
    kernel, steps = Kernel(), []

    async def victim():
        try:
            await asyncio.sleep(10)
        finally:
            steps.append("cleaned up")

    async def main():
        process = Process(kernel)
        process.create_task(victim())
        await asyncio.sleep(5)
        process.kill()
        await asyncio.sleep(100)
        return list(steps)

    assert kernel.run(main()) == []


def test_a_suspended_process_has_its_clock_stopped():
    kernel, woke = Kernel(), []

    async def main():
        process = Process(kernel)
        process.call_later(10, lambda: woke.extend([process.time(), kernel.now]))
        await process.suspend(100)
        await asyncio.sleep(20)

    kernel.run(main())
    assert woke == pytest.approx([10, 110], abs=0.01)


def test_a_deadlock_is_an_error():
    with pytest.raises(RuntimeError, match="waits"):
        Kernel().run(asyncio.Event().wait())


def test_the_seed_decides_the_jitter_of_retries():
    async def delay():
        return retry.delay(1, 10, 10)

    assert Kernel(1).run(delay()) == Kernel(1).run(delay()) != Kernel(2).run(delay())
