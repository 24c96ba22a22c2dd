import asyncio

import pytest

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.aio.tasks import Supervisor
from jobsctl.providers.common.rate_limit import Batcher, RateLimit


async def test_a_limit_lets_only_its_burst_through_at_once():
    limit = RateLimit(burst=3, per_second=0.001)
    waits = [asyncio.create_task(limit.wait()) for _ in range(5)]
    await asyncio.gather(*waits[:3])
    assert not any(wait.done() for wait in waits[3:])
    for wait in waits:
        wait.cancel()


async def test_a_cancelled_request_does_not_cancel_its_batch():
    calls = []

    async def call(ids):
        calls.append(ids)
        return {id: id.upper() for id in ids if id != "unknown"}

    batcher = Batcher(call, RateLimit(1, 1), Supervisor())
    first, *rest = (asyncio.create_task(batcher.submit(id)) for id in ("a", "b", "unknown"))
    await asyncio.sleep(0)
    first.cancel()
    assert await asyncio.gather(*rest) == ["B", None]
    assert calls == [["a", "b", "unknown"]]


async def test_single_flight_caches_a_result_but_not_a_failure():
    answers = [1, 0]

    async def make():
        return 1 / answers.pop()

    cache = SingleFlight(Supervisor())
    with pytest.raises(ZeroDivisionError):
        await cache.get("key", make)
    assert await asyncio.gather(cache.get("key", make), cache.get("key", make)) == [1, 1]
    assert await cache.get("key", make) == 1
