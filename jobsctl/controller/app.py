"""Puts a controller together, reattaches it to its jobs, and takes it down again."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from pathlib import Path

from jobsctl.clock import Clock
from jobsctl.controller.admission.enabled_providers import EnabledProviders
from jobsctl.controller.components import Components
from jobsctl.controller.data.job_files import JobFiles
from jobsctl.controller.logs.job_logs import Logs
from jobsctl.controller.nodes.exec import ExecSessions
from jobsctl.controller.nodes.gc import GC_SECONDS, MachineGC
from jobsctl.controller.nodes.monitor import NodeMonitors
from jobsctl.controller.pools.index import PoolIndex
from jobsctl.controller.pools.manager import Pools
from jobsctl.controller.pools.provider import PoolProvider
from jobsctl.controller.reconcile.executor import Executor
from jobsctl.controller.reconcile.reconciler import Reconciler
from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.controller.scheduling.observer import learn
from jobsctl.controller.scheduling.queue import CapacityQueue
from jobsctl.controller.scheduling.sweep_throttle import SweepThrottle
from jobsctl.controller.scheduling.unavailable_zones import UnavailableZones
from jobsctl.controller.scheduling.usage import UsageTracker
from jobsctl.controller.secret_box import SecretBox
from jobsctl.controller.service import Controller
from jobsctl.errors import InvalidInputError
from jobsctl.home import Home
from jobsctl.lifecycle.step import Step
from jobsctl.providers.base import Context
from jobsctl.providers.registry import ProviderFactory, Providers
from jobsctl.spec import Config, read_config
from jobsctl.spec.job.pool_rules import POOL
from jobsctl.state.database import Database
from jobsctl.state.jobs import JobRepository
from jobsctl.state.pools import PoolRepository
from jobsctl.state.settings import setting
from jobsctl.storage.registry import Buckets

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_controller(
    home: Home,
    *,
    clock: Clock | None = None,
    gc_seconds: float = GC_SECONDS,
    extra_providers: Mapping[str, ProviderFactory] | None = None,
    buckets: Buckets | None = None,
) -> AsyncIterator[Controller]:
    """The caller holds the home's lock. Leaving touches no job."""
    clock = clock or Clock()
    async with AsyncExitStack() as stack:
        database = Database(home.database)
        stack.push_async_callback(database.close)
        installation = await setting(database, "installation", secrets.token_hex(5))
        config = _config_reader(home.config)
        secret_box, links, capacity_queue = (
            SecretBox(home.key),
            NodeMonitors(),
            CapacityQueue(clock),
        )
        logs = Logs(home.logs, config)

        registry = JobRegistry(JobRepository(database), clock)
        await registry.load()
        stack.push_async_callback(registry.close)

        async def job_secrets(job_id: int, task: int) -> dict[str, str]:
            request = (await registry.get(job_id)).request
            has_any = request.spec.tasks[task].secrets
            sealed = await registry.store.sealed_secrets(request.id) if has_any else None
            return secret_box.unseal(sealed)[task] if sealed else {}

        context = Context(
            installation=installation,
            home=home,
            clock=clock,
            config=config,
            secret=secret_box.derive,
            job_secrets=job_secrets,
            machine_changed=links.machine_changed,
            capacity_freed=capacity_queue.capacity_freed,
        )
        pool_index = PoolIndex(context, await PoolRepository(database).all())
        slots = PoolProvider(context, pool_index, lambda: components)
        providers = Providers(context, {POOL: lambda _: slots, **(extra_providers or {})})
        stack.push_async_callback(providers.close)

        buckets = buckets or Buckets(home.bucket, installation)
        files = JobFiles(home, buckets, database, installation, clock, secret_box, registry, logs)
        holdings = UsageTracker(config, capacity_queue.capacity_freed)
        components = Components(
            clock,
            registry,
            providers,
            UnavailableZones(clock),
            holdings,
            capacity_queue,
            files,
            logs,
            secret_box,
        )

        shells = ExecSessions(providers)
        pools = Pools(components, PoolRepository(database), pool_index, shells)

        runner = Reconciler(registry, Executor(components, links, shells).perform)
        stack.push_async_callback(runner.close)

        sweeps = SweepThrottle(registry)

        def follow_up(step: Step) -> None:
            if not step.job.request.pool:  # what befalls a slot says nothing of any market
                learn(components, step)
            pools.observe(step)
            sweeps.observe(step.job)
            runner.reconcile(step.job)
            if step.job.status.is_final:
                logs.job_ended(step.job.id)

        registry.observers += [follow_up, files.observe]
        for job in registry.active.values():
            follow_up(Step(job, clock.now(), []))

        for part in (MachineGC(components, links, gc_seconds), files, sweeps, pools):
            task = asyncio.create_task(part.run())
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
        yield Controller(
            components, links, await EnabledProviders.load(database, providers), pools, shells
        )


def _config_reader(path: Path) -> Callable[[], Config]:
    """Edits take effect at once. After a slip the last good one holds, lest recovery stop."""
    good: list[Config] = []

    @lru_cache(1)
    def read(version: int) -> Config:
        try:
            good[:] = [read_config(path)]
        except InvalidInputError as error:
            if not good:
                raise
            log.error("Keeping the config as it was. %s", error)
        return good[0]

    return lambda: read(path.exists() and path.stat().st_mtime_ns)
