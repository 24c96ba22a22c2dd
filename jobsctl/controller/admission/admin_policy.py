"""`admin_policy`: a class or a URL that may change or refuse each task of a submission."""

import asyncio
import json
import logging
import pkgutil
from dataclasses import dataclass
from typing import Any

import aiohttp
import anyio
import yaml

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.spec import TaskSpec
from jobsctl.spec.config.layering import layer

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
# A policy class runs in threads of its own, so one that hangs cannot use up the shared ones.
_THREADS = anyio.CapacityLimiter(8)
# SkyPilot's parser refuses a secret that has no value.
_HIDDEN = "<redacted>"


@dataclass
class UserRequest:
    """The input and the result of a policy class. `task` has the keys of a job file."""

    task: dict[str, Any]
    skypilot_config: dict[str, Any]
    user: str
    dryrun: bool


class RefusedByPolicyError(InvalidInputError):
    """The policy refused the job, as opposed to failing."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The admin policy refuses this job: {reason.strip()}")


async def apply_policy(policy: str, task: TaskSpec, user: str, dryrun: bool) -> TaskSpec:
    """Return the task as the policy changed it.

    The policy sees no secret's value, and only the secrets that it sets come back with one.
    """
    data = task.model_dump(mode="json")
    if task.secrets:
        data["secrets"] = dict.fromkeys(task.secrets, _HIDDEN)
    request = UserRequest(data, data.pop("config", {}), user, dryrun)
    call = _call_url if policy.startswith(("http://", "https://")) else _call_class
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            answer = await call(policy, request)
        return _task_in(answer, task)
    except RefusedByPolicyError:
        raise
    except Exception as error:
        log.error("The admin policy failed: %s: %s", type(error).__name__, error)
        raise JobsctlError(
            "The admin policy failed, so the job is refused. The controller's log says why."
        ) from None


async def _call_class(name: str, request: UserRequest) -> UserRequest:
    def call() -> UserRequest:
        validate_and_mutate = pkgutil.resolve_name(name)().validate_and_mutate
        try:
            answer: UserRequest = validate_and_mutate(request)
        except (Exception, SystemExit) as error:
            raise RefusedByPolicyError(str(error) or type(error).__name__) from None
        return answer

    return await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=_THREADS)


async def _call_url(url: str, request: UserRequest) -> UserRequest:
    """Call a policy server. Both bodies are a JSON string of JSON, whose fields hold YAML."""
    limits = request.task.pop("job", None)  # SkyPilot's parser would refuse our keys there
    options = {"cluster_name": None, "idle_minutes_to_autostop": None, "down": False}
    body = {
        "task": yaml.safe_dump(request.task),
        "skypilot_config": yaml.safe_dump(request.skypilot_config),
        "request_name": "jobs.launch",
        "request_options": options | {"dryrun": request.dryrun},
        "at_client_side": False,
        "user": yaml.safe_dump({"id": request.user, "name": request.user}),
    }
    async with aiohttp.request("POST", url, json=json.dumps(body)) as reply:
        if reply.status == 400:
            raise RefusedByPolicyError(await reply.text())
        reply.raise_for_status()
        answer = json.loads(await reply.json(content_type=None))
    task, config = (yaml.safe_load(answer[key]) for key in ("task", "skypilot_config"))
    if limits:
        task = layer({"job": limits}, task)
    return UserRequest(task, config, request.user, request.dryrun)


def _task_in(answer: UserRequest, before: TaskSpec) -> TaskSpec:
    secrets = answer.task.get("secrets") or {}
    task = TaskSpec.model_validate(
        answer.task
        | {"config": layer(answer.skypilot_config or {}, answer.task.get("config") or {})}
        | {"secrets": {name: None if v == _HIDDEN else v for name, v in secrets.items()}}
    )
    if (task.workdir, task.local_mounts) != (before.workdir, before.local_mounts):
        raise ValueError("it changed the workdir or a local mount, which are on the user's machine")
    return task
