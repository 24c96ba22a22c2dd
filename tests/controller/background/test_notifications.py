"""Notifications to webhooks."""

import asyncio

import pytest
from aiohttp import web

from tests.harness import AWAIT_GO, until
from tests.team import receiver


async def accept(body):
    return web.Response()


async def test_webhooks_get_events_in_order_and_a_stuck_one_blocks_no_other(team):
    released = asyncio.Event()

    async def stall(body):
        await released.wait()
        return web.Response()

    async with (
        receiver(accept) as (url, plain),
        receiver(accept) as (chat_url, chat),
        receiver(stall) as (stuck, _),
    ):
        hooks = [{"url": url}, {"url": stuck}]
        hooks += [{"url": chat_url, "format": "slack", "events": ["FAILED", "DEADLINE_MISSED"]}]
        team.owner.configure({"notifications": hooks})
        job = await team.owner.submit(f"{AWAIT_GO}; exit 3", name="<!channel>", job={"deadline": 1})
        await until(lambda: chat)
        (team.owner.path / "go").touch()
        await until(lambda: len(chat) == 2 and plain and plain[-1]["status"] == "FAILED")
        released.set()
    assert [body["status"] for body in plain if body["status"]][-2:] == ["RUNNING", "FAILED"]
    assert {body["job"]["id"] for body in plain} == {job.id} and "code 3" in plain[-1]["reason"]
    assert "missed its deadline" in chat[0]["text"] and "(&lt;!channel&gt;)" in chat[1]["text"]


@pytest.mark.slow
async def test_a_notification_is_repeated_until_it_is_accepted_across_a_crash(installation):
    statuses = [503]

    async def answer(body):
        return web.Response(status=statuses[-1])

    async with receiver(answer) as (url, bodies):
        installation.configure({"notifications": {"url": f"{url}/a-secret", "events": "SUCCEEDED"}})
        first = await installation.submit("true")
        await until(lambda: len(bodies) >= 2)
        await installation.kill_controller()
        statuses.append(200)
        bodies.clear()
        second = await installation.submit("true")
        await until(lambda: bodies and bodies[-1]["job"]["id"] == second.id)
    assert [body["job"]["id"] for body in bodies] == [first.id, second.id]
    for file in installation.home.path.iterdir():
        assert (
            not file.is_file()
            or file == installation.home.config
            or b"a-secret" not in file.read_bytes()
        )
