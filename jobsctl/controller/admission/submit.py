"""Previews, submits and retries jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

from jobsctl.controller.admission.enabled_providers import EnabledProviders
from jobsctl.controller.admission.feasibility import (
    Admission,
    admit,
    admit_to_clouds,
    admit_to_pool,
    check_deadlines,
)
from jobsctl.controller.admission.submission import Submission
from jobsctl.controller.components import Components
from jobsctl.controller.pools.controller import PoolController
from jobsctl.controller.secret_box import Secrets
from jobsctl.controller.views.job import offer_info
from jobsctl.errors import InvalidInputError, NoSuchJobError
from jobsctl.lifecycle import job as lifecycle
from jobsctl.lifecycle.model import Job, JobIdentity, Request, TaskPlan
from jobsctl.machines import Offer
from jobsctl.spec.job.pool_rules import as_run, size_range, sizing_warnings
from jobsctl.state.pools import PoolRecord
from jobsctl.views import Preview, task_with_checkpoint

_OFFERS_SHOWN = 15


@dataclass
class Submitter:
    """The path from a submission, through admission, to stored jobs or a pool."""

    components: Components
    clouds: EnabledProviders
    pools: PoolController

    async def preview(self, submission: Submission) -> Preview:
        await self._check_dependencies(submission.depends_on)
        submission, warnings = _as_run(submission)
        if submission.kind.is_worker:
            warnings += sizing_warnings(submission.spec.tasks[0].pool, submission.workers)
        tasks = await self._admit(submission)
        clouds = sorted({cloud for task in tasks for _, cloud in task.choices})
        warnings += [warning for task in tasks for warning in task.warnings]
        warnings += self.clouds.other_accounts(clouds, submission.accounts)
        return Preview(
            offers=[list(map(offer_info, _best_of_each_market(task.offers))) for task in tasks],
            stores=[task.store for task in tasks],
            remarks=list(dict.fromkeys(warnings)),
            needs_consent=any(task.needs_consent for task in tasks),
        )

    async def submit(self, submission: Submission) -> range:
        if submission.kind.is_worker or submission.workers is not None:
            raise InvalidInputError("Workers are not submitted. Their pool starts them.")
        submission, _ = _as_run(submission)
        request = await self._request(submission, await self._admit(submission))
        await self._check_dependencies(submission.depends_on)
        ids, now = self.components.registry.next_ids(request.size), request.submitted_at
        request = replace(request, id=ids[0])
        steps = [
            lifecycle.submit(job_id, request, JobIdentity(job_id, now, rank, len(ids), variables))
            for rank, (job_id, variables) in enumerate(zip(ids, submission.variants, strict=True))
        ]
        sealed = self._seal(submission.secrets)
        return await self.components.registry.add(steps, submission.key, sealed)

    async def apply_pool(self, name: str, submission: Submission) -> None:
        if submission.variants != [{}] or submission.depends_on or submission.pool is not None:
            raise InvalidInputError("A pool takes no `variants`, `depends_on` or `pool`.")
        submission, _ = _as_run(submission.model_copy(update={"worker_of": name}))
        least, most = size_range(submission.spec.tasks[0].pool, submission.workers)
        admissions = await self._admit(submission)
        request = await self._request(submission, admissions)
        accelerators = tuple(dict.fromkeys(offer.accelerator for offer in admissions[0].offers))
        sealed = self._seal(submission.secrets)
        pool = PoolRecord(name, request, least, most, accelerators, sealed_secrets=sealed)
        await self.pools.apply(pool)

    async def retry(
        self,
        job_ids: Sequence[int],
        secrets: dict[str, str],
        key: str | None,
        checkpoint: int | None = None,
    ) -> range:
        """Submit an ended job again, or the failed ones among several jobs of a sweep."""
        components = self.components
        jobs = _jobs_to_retry(await components.registry.get_all(job_ids))
        old = jobs[0].request
        if old.kind.is_worker:
            raise InvalidInputError(f"Job {jobs[0].id} is a worker. Its pool replaces it.")
        if blocked := next((job for job in jobs if job.awaits_jobs), None):
            raise InvalidInputError(
                f"Job {blocked.id} never began, as the jobs that it depends on had not succeeded."
                " Submit it again, with --depends-on."
            )
        if not old.kind.owns_machines:
            self.pools.get(old.kind.worker_set)  # raises if the pool is gone
        check_deadlines(old.spec, components.clock.now())
        names = {name for task in old.spec.tasks for name in task.secrets}
        kept = components.secret_box.credentials_of(old)
        erased = (task.secrets.keys() - own for task, own in zip(old.spec.tasks, kept, strict=True))
        if missing := sorted(set[str]().union(*erased) - secrets.keys()):
            flags = " ".join(f"--secret {name}" for name in missing)
            raise InvalidInputError(f"A job's secrets are erased when it ends. Pass {flags}.")
        if unknown := sorted(secrets.keys() - names):
            raise InvalidInputError(f"Job {jobs[0].id} has no secret {unknown[0]}.")
        starts = [await self._start_of_retry(job, checkpoint) for job in jobs]
        for task, plan in zip(old.spec.tasks, old.plans, strict=True):
            await components.files.reclaim(task, plan)

        ids = components.registry.next_ids(len(jobs))
        request = replace(
            old, id=ids[0], size=len(ids), submitted_at=components.clock.now(), depends_on=()
        )
        steps = [
            lifecycle.submit(job_id, request, job.identity, job.id, start)
            for job_id, job, start in zip(ids, jobs, starts, strict=True)
        ]
        by_task = [{k: secrets[k] for k in task.secrets if k in secrets} for task in old.spec.tasks]
        return await components.registry.add(steps, key, self._seal(by_task))

    async def _start_of_retry(self, job: Job, checkpoint: int | None) -> tuple[int, int] | None:
        if checkpoint is None:
            return None
        stored = await self.components.files.list_checkpoints(job)
        return task_with_checkpoint(job.id, stored, checkpoint), checkpoint

    async def _admit(self, submission: Submission) -> list[Admission]:
        components = self.components
        if submission.kind.owns_machines:
            admit_task = partial(admit_to_clouds, components, self.clouds.enabled)
        else:
            pool = self.pools.get(submission.kind.worker_set)
            admit_task = partial(admit_to_pool, components, pool)
        return await admit(components, submission, admit_task)

    async def _request(self, submission: Submission, admissions: list[Admission]) -> Request:
        """Claim the submission's files, and return its request, which has no id yet."""
        submission.check_complete()
        files, spec = self.components.files, submission.spec
        plans = [
            TaskPlan(each.choices, each.store, *await files.claim(task, each.store, upload))
            for task, each, upload in zip_longest(spec.tasks, admissions, submission.uploads)
        ]
        stored_tasks = tuple(task.without_credentials() for task in spec.tasks)
        credentials = [task.credentials() for task in spec.tasks]
        return Request(
            id=0,
            spec=spec.model_copy(update={"tasks": stored_tasks}),
            sealed_credentials=self.components.secret_box.seal_credentials(credentials),
            plans=tuple(plans),
            user=submission.user,
            search_path=submission.search_path,
            submitted_at=self.components.clock.now(),
            size=len(submission.variants),
            max_parallel=submission.max_parallel,
            depends_on=tuple(dict.fromkeys(submission.depends_on)),
            worker_of=submission.worker_of,
            pool=submission.pool,
            privileges=submission.privileges,
        )

    def _seal(self, secrets: Secrets) -> bytes | None:
        return self.components.secret_box.seal(secrets) if any(secrets) else None

    async def _check_dependencies(self, job_ids: Sequence[int]) -> None:
        try:
            await self.components.registry.get_all(job_ids)
        except NoSuchJobError as error:
            raise InvalidInputError(f"Cannot depend on a job that is unknown. {error}") from None


def _as_run(submission: Submission) -> tuple[Submission, list[str]]:
    spec, warnings = as_run(submission.spec, submission.pool, submission.worker_of)
    return submission.model_copy(update={"spec": spec}), warnings


def _best_of_each_market(offers: list[Offer]) -> Iterator[Offer]:
    shown = {True: 0, False: 0}
    for offer in offers:
        shown[offer.spot] += 1
        if shown[offer.spot] <= _OFFERS_SHOWN:
            yield offer


def _jobs_to_retry(jobs: list[Job]) -> list[Job]:
    if len({job.request.id for job in jobs}) != 1:
        raise InvalidInputError("Retry one job, or jobs of one sweep, at a time.")
    if len(jobs) == 1 and not jobs[0].status.is_final:
        raise InvalidInputError(f"Job {jobs[0].id} has not ended: it is {jobs[0].status}.")
    if chosen := (jobs if len(jobs) == 1 else [job for job in jobs if job.status.is_failure]):
        return chosen
    raise InvalidInputError("None of these jobs has failed.")
