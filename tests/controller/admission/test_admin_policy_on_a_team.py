"""`admin_policy`, as a class and as a URL."""

import json

import pytest
import yaml
from aiohttp import web

import jobsctl
from jobsctl.controller.admission.admin_policy import apply_policy
from jobsctl.spec import TaskSpec
from tests.team import OPEN_TO_ALL, receiver

TASK = TaskSpec.model_validate({"run": "true", "secrets": {"KEY": "hush"}, "job": {"budget": 5}})


class SpotOnly:
    @classmethod
    def validate_and_mutate(cls, request):
        if request.user == "mallory":
            raise ValueError("no budget is left")
        request.task["resources"] = {"use_spot": True}
        request.skypilot_config["allowed_clouds"] = ["aws"]
        return request


class Forgetful:
    def validate_and_mutate(self, request):
        request.task["name"] = "returns nothing"


class Meddling:
    def validate_and_mutate(self, request):
        request.task["workdir"] = "/elsewhere"
        return request


def mutating(change):
    async def answer(body):
        request = json.loads(body)
        task = yaml.safe_load(request["task"])
        if (refusal := change(task, yaml.safe_load(request["user"])["name"])) is not None:
            return refusal
        reply = {"task": yaml.safe_dump(task), "skypilot_config": request["skypilot_config"]}
        return web.json_response(json.dumps(reply))

    return answer


async def test_a_class_changes_or_refuses():
    task = await apply_policy(f"{__name__}.SpotOnly", TASK, "alice", dryrun=False)
    assert task.resources.use_spot and task.config.allowed_clouds == ("aws",)
    assert task.secrets == {"KEY": None}
    with pytest.raises(jobsctl.InvalidInputError, match="refuses this job: no budget is left"):
        await apply_policy(f"{__name__}.SpotOnly", TASK, "mallory", dryrun=False)


@pytest.mark.parametrize("name", ["Forgetful", "Meddling", "Missing"])
async def test_a_class_that_fails_refuses(name):
    with pytest.raises(jobsctl.JobsctlError, match="policy failed"):
        await apply_policy(f"{__name__}.{name}", TASK, "alice", dryrun=False)


@pytest.mark.parametrize(("status", "text"), [(500, ""), (200, "{}"), (200, '"{}"'), (200, "?")])
async def test_a_url_that_fails_refuses(status, text):
    async with receiver(mutating(lambda *_: web.Response(status=status, text=text))) as (url, _):
        with pytest.raises(jobsctl.JobsctlError, match="policy failed"):
            await apply_policy(url, TASK, "alice", dryrun=False)


async def test_a_url_sees_no_secret_and_keeps_the_limits():
    async with receiver(mutating(lambda *_: None)) as (url, bodies):
        task = await apply_policy(url, TASK, "alice", dryrun=True)
    assert task.job.budget == 5 and "hush" not in bodies[0]
    assert json.loads(bodies[0])["request_options"]["dryrun"] is True


async def test_the_policy_governs_every_way_to_make_a_job(team):
    banned = set()

    def change(task, user):
        if user in banned:
            return web.Response(status=400, text="not today")
        task["envs"] = task.get("envs", {}) | {"SIZE": "small"}
        task["secrets"] = task.get("secrets", {}) | {"SHARED": "of the team"}
        return None

    alice = await team.member("alice")
    spec = jobsctl.JobSpec(run='test "$SIZE, $SHARED, $OWN" = "small, of the team, hers"')
    async with receiver(mutating(change)) as (url, _):
        team.owner.configure(OPEN_TO_ALL | {"admin_policy": url})
        for installation in (team.owner, alice):
            (job,) = await installation.client.submit_many(
                spec, sweep={"SIZE": ["huge"]}, secrets={"OWN": "hers"}
            )
            assert (await job.wait()).status == "SUCCEEDED"
        banned.add("alice")
        for attempt in (alice.submit("true"), job.retry()):
            with pytest.raises(jobsctl.InvalidInputError, match="not today"):
                await attempt
    with pytest.raises(jobsctl.JobsctlError, match="policy failed"):
        await team.owner.submit("true")
