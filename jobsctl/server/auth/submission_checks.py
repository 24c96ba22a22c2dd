"""What a submission goes through before the controller sees it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from jobsctl.controller.admission.admin_policy import apply_policy
from jobsctl.controller.admission.submission import Submission
from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.controller.service import Controller
from jobsctl.server.auth.authentication import CALLER, ForbiddenError
from jobsctl.server.auth.tenant_policy import TenantPolicy
from jobsctl.spec import Config, TaskSpec
from jobsctl.spec.config.installation import for_jobs
from jobsctl.state import uploads
from jobsctl.state.database import Database
from jobsctl.state.tokens import Role, Token
from jobsctl.views import Preview


class _Upload(BaseModel):
    store: str | None = None


@dataclass(frozen=True)
class SubmissionChecks:
    controller: Controller

    async def admit(self, submission: Submission, *, dryrun: bool = False) -> Submission:
        """The submission as the controller's config and policy would have it."""
        caller = CALLER.get()
        if caller.id:
            if caller.role is not Role.ADMIN:
                for run_id in filter(None, submission.uploads):
                    await check_upload(self.controller.components.registry, caller, run_id)
            tasks = [self._of_remote_user(task, submission.pool) for task in submission.spec.tasks]
            # The caller's PATH and accounts are about another machine.
            identity = {"user": caller.user, "search_path": "", "accounts": None}
            submission = _with_tasks(submission, tasks, key=own_key(submission.key), **identity)
        elif not submission.user:
            submission = submission.model_copy(update={"user": caller.user})
        if policy := self._config.admin_policy:
            submission = await _under_policy(policy, submission, dryrun)
        return submission

    async def preview(self, submission: Submission) -> Preview:
        preview = await self.controller.submitter.preview(await self.admit(submission, dryrun=True))
        if (caller := CALLER.get()).role is not Role.ADMIN:
            for store in filter(None, preview.stores):
                await self._database.write(
                    partial(uploads.offer_store, user=caller.user, store=store)
                )
        return preview

    async def check_retry(self, job_ids: Sequence[int]) -> None:
        """The rules may have been tightened since. A retry is refused, but never changed."""
        for job in await self.controller.components.registry.get_all(job_ids[:1]):
            if CALLER.get().role is not Role.ADMIN:
                self._restrictions.check_places(job.request)
            if policy := self._config.admin_policy:
                for task in job.request.spec.tasks:
                    await apply_policy(policy, task, job.request.user, dryrun=False)

    @web.middleware
    async def guard_uploads(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A remote user's upload is theirs alone, and goes only where a preview has said."""
        resource = request.match_info.route.resource
        if not resource or resource.canonical != "/v1/uploads" or not CALLER.get().id:
            return await handler(request)
        user, store = CALLER.get().user, _Upload.model_validate_json(await request.read()).store
        if store and CALLER.get().role is not Role.ADMIN:
            offered = await self._database.read(lambda db: uploads.was_offered(db, user, store))
            if not offered:
                raise ForbiddenError(f"No preview of yours has named the store {store}.")
        response = await handler(request)
        assert isinstance(response, web.Response) and response.text
        run_id = json.loads(response.text)["run_id"]
        await self._database.write(lambda db: uploads.set_owner(db, run_id, user))
        return response

    def _of_remote_user(self, task: TaskSpec, pool: str | None) -> TaskSpec:
        config = for_jobs(self._config, is_home=True).merged(task.config)
        if CALLER.get().role is not Role.ADMIN:
            self._restrictions.check(task)
            if pool is None:
                config = config.merged(Config(allowed_clouds=self._restrictions.clouds_for(task)))
            else:
                self._restrictions.check_pool(pool)
        return task.model_copy(update={"config": config})

    @property
    def _restrictions(self) -> TenantPolicy:
        return TenantPolicy(self._config, self.controller.clouds.enabled)

    @property
    def _config(self) -> Config:
        return self.controller.components.providers.context.config()

    @property
    def _database(self) -> Database:
        return self.controller.components.registry.store.database


async def check_upload(registry: JobRegistry, caller: Token, run_id: str) -> None:
    if not await registry.store.database.read(lambda db: uploads.is_owner(db, run_id, caller.user)):
        raise ForbiddenError(f"The upload {run_id} is not yours, or has expired.")


def own_key(key: str | None) -> str | None:
    """One user's idempotency key must not stand for another's jobs."""
    caller = CALLER.get()
    return f"{caller.user} {key}" if key and caller.id else key


async def _under_policy(policy: str, submission: Submission, dryrun: bool) -> Submission:
    user, before = submission.user, submission.spec.tasks
    tasks = [await apply_policy(policy, task, user, dryrun) for task in before]
    secrets = [
        {name: value for name, value in given.items() if name in task.secrets}
        | task.secret_values()
        for task, given in zip(tasks, chain(submission.secrets, repeat({})), strict=False)
    ]
    # A sweep's variables go over `envs`, but not over what the policy has decided.
    decided = {
        name
        for old, new in zip(before, tasks, strict=True)
        for name in old.envs | new.envs
        if old.envs.get(name) != new.envs.get(name)
    }
    variants = [{k: v for k, v in each.items() if k not in decided} for each in submission.variants]
    cleared = [t.model_copy(update={"secrets": dict.fromkeys(t.secrets)}) for t in tasks]
    return _with_tasks(submission, cleared, secrets=secrets, variants=variants)


def _with_tasks(submission: Submission, tasks: list[TaskSpec], **more: object) -> Submission:
    spec = submission.spec.model_copy(update={"tasks": tuple(tasks)})
    return submission.model_copy(update={"spec": spec, **more})
