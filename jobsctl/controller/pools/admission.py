"""Decides whether a pool can run a task."""

from jobsctl import capability
from jobsctl.controller.admission.feasibility import Admission
from jobsctl.controller.components import Components
from jobsctl.controller.pools.allocation import capacity_of, uncounted
from jobsctl.controller.scheduling.ranking import rank
from jobsctl.controller.worker_sets import failure_message
from jobsctl.errors import InvalidInputError
from jobsctl.spec import TaskSpec
from jobsctl.spec.job.pool_rules import POOL
from jobsctl.state.pools import PoolRecord


async def admit_to_pool(components: Components, pool: PoolRecord, task: TaskSpec) -> Admission:
    """Admit a task to slots. It needs no consent, as that was given when the pool was applied."""
    providers = components.providers
    choices = [(index, POOL) for index in range(len(task.candidates))]
    unsupported = list(
        capability.unsupported_on_cloud(task, task.candidates[0], POOL, providers.kind(POOL))
    )
    ranking = await rank(providers, task, choices)
    clouds = {cloud: await providers.get(cloud) for _, cloud in pool.request.plans[0].choices}
    storage = await components.files.choose_store(task, clouds)
    reasons = [*(each.message for each in unsupported if each.blocks), *storage.unserved.values()]
    if reasons or not ranking.offers:
        why = (reasons or list(ranking.unserved.values()))[0].removeprefix(f"{POOL}: ")
        raise InvalidInputError(f"The pool {pool.name} cannot run this job: {why}.")
    warnings = [each.message for each in unsupported] + [
        f"`resources.{key}` is not counted, as the pool's file does not say what a worker has"
        for key in uncounted(capacity_of(pool.spec, None), task)
    ]
    if idle := failure_message(pool) or (None if pool.max_workers else "it has no workers"):
        warnings.append(f"the job may wait for the pool {pool.name}: {idle}")
    served = tuple(choice for choice in choices if choice not in ranking.unserved)
    return Admission(served, ranking.offers, storage.store, warnings + storage.warnings)
