import asyncio

import pytest

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.aio.tasks import Supervisor
from jobsctl.providers.vm.pacing import Batcher, RateLimit


async def test_a_limit_lets_only_its_burst_through_at_once():
    limit = RateLimit(burst=3, per_second=0.001)
    waits = [asyncio.create_task(limit.wait()) for _ in range(5)]
    await asyncio.gather(*waits[:3])
    assert not any(wait.done() for wait in waits[3:])
    for wait in waits:
        wait.cancel()


async def test_one_who_gives_up_leaves_the_batch_to_the_rest():
    calls = []

    async def call(ids):
        calls.append(ids)
        return {id: id.upper() for id in ids if id != "unknown"}

    batcher = Batcher(call, RateLimit(1, 1), Supervisor())
    first, *rest = (asyncio.create_task(batcher.ask(id)) for id in ("a", "b", "unknown"))
    await asyncio.sleep(0)
    first.cancel()
    assert await asyncio.gather(*rest) == ["B", None]
    assert calls == [["a", "b", "unknown"]]


async def test_an_answer_is_kept_and_a_failure_is_not():
    answers = [1, 0]

    async def make():
        return 1 / answers.pop()

    memo = SingleFlight(Supervisor())
    with pytest.raises(ZeroDivisionError):
        await memo.get("key", make)
    assert await asyncio.gather(memo.get("key", make), memo.get("key", make)) == [1, 1]
    assert await memo.get("key", make) == 1
