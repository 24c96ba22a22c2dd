"""Puts a controller together, reattaches it to its jobs, and takes it down again."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from pathlib import Path

from jobsctl.clock import Clock
from jobsctl.controller.admission.enabled_providers import Clouds
from jobsctl.controller.components import Services
from jobsctl.controller.data.job_files import Files
from jobsctl.controller.logs.job_logs import Logs
from jobsctl.controller.nodes.exec import Shells
from jobsctl.controller.nodes.gc import SWEEP_SECONDS, OrphanSweep
from jobsctl.controller.nodes.monitor import Links
from jobsctl.controller.pools.index import Roster
from jobsctl.controller.pools.manager import Pools
from jobsctl.controller.pools.provider import PoolProvider
from jobsctl.controller.reconcile.executor import Performer
from jobsctl.controller.reconcile.reconciler import Runner
from jobsctl.controller.reconcile.registry import Ledger
from jobsctl.controller.scheduling.observer import learn
from jobsctl.controller.scheduling.queue import Waitlist
from jobsctl.controller.scheduling.sweep_throttle import Sweeps
from jobsctl.controller.scheduling.unavailable_zones import Memory
from jobsctl.controller.scheduling.usage import Holdings
from jobsctl.controller.secret_box import Vault
from jobsctl.controller.service import Controller
from jobsctl.errors import InvalidInputError
from jobsctl.home import Home
from jobsctl.lifecycle.step import Step
from jobsctl.providers.base import Context
from jobsctl.providers.registry import ProviderFactory, Providers
from jobsctl.spec import Config, read_config
from jobsctl.spec.job.pool_rules import POOL
from jobsctl.state.database import Database
from jobsctl.state.jobs import JobStore
from jobsctl.state.pools import PoolStore
from jobsctl.state.settings import setting
from jobsctl.storage.registry import Buckets

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_controller(
    home: Home,
    *,
    clock: Clock | None = None,
    sweep_seconds: float = SWEEP_SECONDS,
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
        vault, links, waitlist = Vault(home.key), Links(), Waitlist(clock)
        logs = Logs(home.logs, config)

        ledger = Ledger(JobStore(database), clock)
        await ledger.load()
        stack.push_async_callback(ledger.close)

        async def job_secrets(job_id: int, task: int) -> dict[str, str]:
            request = (await ledger.get(job_id)).request
            has_any = request.spec.tasks[task].secrets
            sealed = await ledger.store.sealed_secrets(request.id) if has_any else None
            return vault.unseal(sealed)[task] if sealed else {}

        context = Context(
            installation=installation,
            home=home,
            clock=clock,
            config=config,
            secret=vault.derive,
            job_secrets=job_secrets,
            machine_changed=links.machine_changed,
            capacity_freed=waitlist.capacity_freed,
        )
        roster = Roster(context, await PoolStore(database).all())
        slots = PoolProvider(context, roster, lambda: services)
        providers = Providers(context, {POOL: lambda _: slots, **(extra_providers or {})})
        stack.push_async_callback(providers.close)

        buckets = buckets or Buckets(home.bucket, installation)
        files = Files(home, buckets, database, installation, clock, vault, ledger, logs)
        holdings = Holdings(config, waitlist.capacity_freed)
        services = Services(
            clock, ledger, providers, Memory(clock), holdings, waitlist, files, logs, vault
        )

        shells = Shells(providers)
        pools = Pools(services, PoolStore(database), roster, shells)

        runner = Runner(ledger, Performer(services, links, shells).perform)
        stack.push_async_callback(runner.close)

        sweeps = Sweeps(ledger)

        def follow_up(step: Step) -> None:
            if not step.job.request.pool:  # what befalls a slot says nothing of any market
                learn(services, step)
            pools.observe(step)
            sweeps.observe(step.job)
            runner.reconcile(step.job)
            if step.job.status.is_final:
                logs.job_ended(step.job.id)

        ledger.observers += [follow_up, files.observe]
        for job in ledger.active.values():
            follow_up(Step(job, clock.now(), []))

        for part in (OrphanSweep(services, links, sweep_seconds), files, sweeps, pools):
            task = asyncio.create_task(part.run())
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
        yield Controller(services, links, await Clouds.load(database, providers), pools, shells)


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
