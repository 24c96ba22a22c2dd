"""The dashboard, in a real browser."""

import asyncio
import os
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from jobsctl import JobSpec
from tests.harness import AWAIT_GO, COMMAND
from tests.server.browser import open_page

pytestmark = pytest.mark.servers

MARKUP = '<img src=x onerror="window.ran=1"><b>bold</b><script>window.ran=1</script>'


@pytest.fixture
async def page():
    async with open_page() as page:
        yield page


def link_of(installation):
    return installation.cli("dashboard", "--no-browser").stdout.strip()


async def test_it_shows_a_recovery_without_a_reload_and_markup_as_text(installation, page):
    await page.goto(link := link_of(installation))
    await expect(page.locator("main")).to_contain_text("No jobs yet")
    assert "ticket" not in page.url
    await page.evaluate("window.unbroken = true")
    job = await installation.submit(
        f'echo "$TEXT $JOBSCTL_ATTEMPT"; {AWAIT_GO}', name=MARKUP, envs={"TEXT": MARKUP}
    )

    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.locator("h1")).to_have_text(MARKUP)
    await expect(page.locator(".log")).to_contain_text(f"{MARKUP} 1")
    await job.preempt()
    await expect(page.locator(".log")).to_contain_text(f"{MARKUP} 2")
    await expect(page.locator(".timeline .cut")).to_have_count(1)
    await expect(page.locator(".timeline .working")).to_have_count(2)
    await expect(page.locator(".tile", has_text="Recoveries").locator(".value")).to_have_text("1")
    await expect(page.locator(".timeline .bar.lost")).to_have_count(1)
    await expect(page.locator(".tile", has_text="Last checkpoint")).to_contain_text("None")
    await expect(page.locator(".badge")).to_have_text("Running")
    assert await page.locator("main :is(img, b, script)").count() == 0

    await page.get_by_role("button", name="Cancel job").click()
    await page.get_by_role("button", name="Cancel it").click()
    await expect(page.locator(".badge")).to_have_text("Cancelled")
    (installation.path / "go").touch()
    await page.get_by_role("button", name="Retry").click()
    await page.get_by_role("button", name="Retry it").click()
    await expect(page.locator(".badge")).to_have_text("Succeeded")

    await page.get_by_role("link", name="Jobs", exact=True).click()
    await expect(page.locator("tbody tr")).to_have_count(2)
    await page.get_by_role("button", name="Cancelled").click()
    await expect(page.locator("tbody td.id")).to_have_text([str(job.id)])
    shown_place = await page.locator("tbody td").nth(4).inner_text()
    await page.get_by_placeholder("Place").fill("nowhere")
    await expect(page.locator("main")).to_contain_text("No job matches")
    await page.get_by_placeholder("Place").fill(shown_place.upper())
    await expect(page.locator("tbody td.id")).to_have_text([str(job.id)])
    await page.get_by_placeholder("Search by name").fill("no such name")
    await expect(page.locator("main")).to_contain_text("No job matches")
    assert await page.evaluate("[window.unbroken, window.ran]") == [True, None]

    await page.reload()
    await expect(page.locator("#connection")).to_have_text("Live")
    stranger = await page.context.browser.new_page()
    assert (await stranger.goto(link)).status == 401


async def test_another_installations_page_cannot_act_on_the_api(installation, page):
    job = await installation.submit(AWAIT_GO)
    await page.goto(link_of(installation))
    await expect(page.locator("#connection")).to_have_text("Live")
    origin = page.url.partition("/#")[0].rstrip("/")

    async def blank(request):
        return web.Response(text="<p>Another site", content_type="text/html")

    app = web.Application()
    app.router.add_get("/", blank)
    # On the same host, so that the browser sends its cookies along.
    async with TestServer(app) as other:
        await page.goto(str(other.make_url("/")))
        outcomes = await page.evaluate(
            """async ([url, body]) => {
                const common = { method: "POST", body, credentials: "include" };
                const ways = [{}, { mode: "no-cors" }, { headers: { Authorization: "Bearer x" } }];
                const tries = ways.map((way) => fetch(url, { ...common, ...way }));
                return (await Promise.allSettled(tries)).map((each) => Boolean(each.value?.ok));
            }""",
            [f"{origin}/v1/cancellations", f'{{"ids": [{job.id}]}}'],
        )
    assert outcomes == [False] * 3
    assert (await page.request.get(f"{origin}/static/app.js")).status == 200
    assert (await page.request.get(f"{origin}/v1/jobs")).status == 401  # with the cookie alone
    assert (
        "frame-ancestors 'none'"
        in (await page.request.get(origin)).headers["content-security-policy"]
    )
    assert not any(
        [event.kind == "CancelRequested" async for event in installation.client.events(job.id)]
    )


async def test_a_remote_user_watches_across_a_restart_until_revoked(own_team, page):
    alice, bob = await own_team.member("alice"), await own_team.member("bob")
    his = await bob.submit(f"echo private; {AWAIT_GO}")
    hers = await alice.submit(f"echo one; {AWAIT_GO}; echo two")
    tunnel = await asyncio.create_subprocess_exec(
        COMMAND,
        "dashboard",
        "--no-browser",
        env=os.environ | {"JOBSCTL_HOME": str(alice.home.path)},
        stdout=subprocess.PIPE,
    )
    try:
        link = (await tunnel.stdout.readline()).decode().strip()
        await page.goto(f"{link}#/jobs/{his.id}")
        await expect(page.locator(".log")).to_contain_text("only to bob and admins")
        await expect(page.get_by_role("button", name="Cancel job")).to_have_count(0)
        await page.evaluate(f"location.hash = '#/jobs/{hers.id}'")
        await expect(page.locator(".log div")).to_have_text(["Attempt 1", "one"])

        own_team.kill()
        await expect(page.locator("#connection")).to_contain_text("Reconnecting")
        (alice.path / "go").touch()
        await own_team.start()
        await expect(page.locator(".log div")).to_have_text(["Attempt 1", "one", "two"])
        await expect(page.locator(".badge")).to_have_text("Succeeded")

        own_team.owner.cli("token", "revoke", 1)
        await expect(page.locator("main")).to_contain_text("signed out")
    finally:
        tunnel.terminate()
        await tunnel.wait()


async def test_the_output_of_tasks_that_interleave_is_labelled(installation, page):
    first = f"echo one; {AWAIT_GO}; echo three"
    second = 'until [ -e "$SCRATCH/turn" ]; do sleep 0.02; done; echo two'
    envs = {"SCRATCH": str(installation.path)}
    tasks = [{"name": n, "run": run, "envs": envs} for n, run in (("a", first), ("b", second))]
    job = await installation.client.submit(JobSpec(name="pair", execution="parallel", tasks=tasks))
    await page.goto(f"{link_of(installation)}#/jobs/{job.id}")
    for shown, file in (("one", "turn"), ("two", "go")):
        await expect(page.locator(".log").get_by_text(shown, exact=True)).to_be_visible()
        (installation.path / file).touch()
    await expect(page.locator(".log")).to_contain_text("two" + "a, attempt 1" + "three")


async def test_pools_and_sweeps_lead_to_their_jobs(installation, page):
    file = installation.write(
        "pool.yaml", {"pool": {"workers": 1}, "resources": {"infra": "local"}}
    )
    installation.cli("pool", "apply", "-y", "-p", "warm", file)
    installation.cli(
        "submit", "-dy", "--pool", "warm", "-n", "grid", "--sweep", "N=1,2", "--", "sleep 600"
    )
    await page.goto(link_of(installation))
    await page.get_by_role("link", name="grid").click()
    await expect(page.locator("td.name small")).to_have_text(["N=2", "N=1"])
    await page.get_by_role("link", name="Spend").click()
    await expect(page.locator("main")).to_contain_text("Nothing was spent")
    await page.get_by_role("link", name="Pools").click()
    await expect(page.locator(".badge")).to_have_text("Ready")
    await expect(page.locator(".job-link").first).to_be_visible()
    await page.locator(".job-link").first.click()
    await expect(page.locator("h1")).to_have_text("grid")
    await installation.client.several(job.id for job in await installation.client.jobs()).cancel()
    installation.cli("pool", "down", "-y", "warm")
