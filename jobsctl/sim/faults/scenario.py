"""One seed: a workload, a storm of faults, the calm after it, and the verdict."""

import asyncio
import hashlib
import logging
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from jobsctl.controller.service import Controller
from jobsctl.controller.views.job import job_info
from jobsctl.errors import InvalidInputError, JobsctlError, NoSuchJobError
from jobsctl.home import Home
from jobsctl.lifecycle.model import Job
from jobsctl.sim.cloud.instances import Cloud, Terms
from jobsctl.sim.cloud.market import DAY, HOUR, Market, generate_market
from jobsctl.sim.faults.controller_host import Host
from jobsctl.sim.faults.injector import FaultInjector
from jobsctl.sim.faults.invariants import Acknowledged, InvariantChecker, Logs, Violation
from jobsctl.sim.faults.nemesis import Nemesis
from jobsctl.sim.faults.workload import POOL_NAME, Order, make_pool, make_workload
from jobsctl.sim.kernel import Kernel
from jobsctl.views import JobFilter

STORM_SECONDS = 900
_CALM_SECONDS = 6 * HOUR  # by then every job must have ended
_LATE_REQUEST_SECONDS = 320
_LOOK_SECONDS = 60
_SEEDS_PER_POOL = 16


@dataclass(frozen=True)
class Verdict:
    seed: int
    violations: list[Violation]
    history: list[str]  # every stored event, and what each node did
    tally: Counter[str]  # of the faults that struck, and of what they struck

    @property
    def digest(self) -> str:
        return hashlib.sha256("\n".join(self.history).encode()).hexdigest()[:16]


def run_scenario(seed: int) -> Verdict:
    kernel, logger = Kernel(seed), logging.getLogger("jobsctl")
    logger.addHandler(handler := _ExceptionCollector(kernel))
    try:
        with tempfile.TemporaryDirectory(prefix="jobsctl-trial-") as directory:
            return kernel.run(_run(kernel, Home(directory), seed))
    finally:
        logger.removeHandler(handler)


async def _run(kernel: Kernel, home: Home, seed: int) -> Verdict:
    random = Random(seed)
    terms = Terms(random.choice((1, 45)), 2, random.choice((30, 120)), random.choice((0, 0.3)))
    cloud, luck = Cloud(_market(random), terms, random), FaultInjector(random)
    witness = InvariantChecker(cloud)

    def show(job: Job) -> None:
        witness.see(job_info(job, host.now()))

    host = Host(kernel, home, cloud, luck, show)
    if has_pool := seed % _SEEDS_PER_POOL == 0:
        pool = make_pool(random)
        await host.ask(lambda controller: controller.submitter.apply_pool(POOL_NAME, pool))
    workload = make_workload(random, STORM_SECONDS, has_pool)
    orders = [_place(order, host, witness) for order in workload]
    cloud.loop.create_task(cloud.stop_idle_machines())
    try:
        await asyncio.gather(Nemesis(host).rage(STORM_SECONDS), *orders)
    except (InvalidInputError, NoSuchJobError) as error:
        witness.violations.append(Violation("P1", f"a user was told: {error}"))
    await asyncio.sleep(_LATE_REQUEST_SECONDS)
    calm_until = kernel.now + _CALM_SECONDS
    while kernel.now < calm_until and await host.ask(lambda c: _any_unfinished(c, witness)):
        await asyncio.sleep(_LOOK_SECONDS)
    if has_pool:
        with suppress(InvalidInputError):  # it is down already, and the answer was lost
            await host.ask(lambda controller: controller.pools.down(POOL_NAME))
    while kernel.now < calm_until and not await host.ask(lambda c: _is_over(c, cloud)):
        await asyncio.sleep(_LOOK_SECONDS)

    history = await host.ask(lambda controller: _examine(controller, witness, home))
    witness.violations += [
        Violation("exception", f"{error['message']}: {error.get('exception')!r}")
        for error in kernel.errors
    ]
    moves = sum("moved to" in line for line in history)
    luck.tally.update(jobs=len(witness.jobs), machines=len(cloud.instances), moves=moves)
    luck.tally.update(pools=has_pool)
    return Verdict(seed, list(witness.violations), history, luck.tally.copy())


def _market(random: Random) -> Market:
    """Fickle during the storm, and steady ever after."""
    spell = random.choice((150, 600, 3000))
    market = generate_market(random.getrandbits(32), STORM_SECONDS, spell)
    calm = (STORM_SECONDS + 1, DAY)
    zones = (replace(zone, spells=(*zone.spells, calm)) for zone in market.zones)
    return replace(market, zones=tuple(zones), length=DAY)


async def _place(order: Order, host: Host, witness: InvariantChecker) -> None:
    await asyncio.sleep(order.at)
    depends_on = list(witness.jobs)[-1:] if order.follows_the_last else []
    submission = order.submission.model_copy(update={"depends_on": depends_on})
    ids = await host.ask(lambda controller: controller.submitter.submit(submission))
    for job_id in ids:
        if job_id in witness.jobs:
            witness.violations.append(Violation("P1", f"two submissions got the id {job_id}"))
        witness.jobs[job_id] = told = Acknowledged(submission)
    if order.cancel_after is not None:
        await asyncio.sleep(order.cancel_after)
        told.cancel_sent = True
        await host.ask(lambda controller: controller.cancel(ids[-1:]))
        told.cancelled_at = witness.cloud.loop.time()
        host.luck.tally["cancel"] += 1


async def _any_unfinished(controller: Controller, witness: InvariantChecker) -> bool:
    return any(job.id in witness.jobs for job in await controller.jobs(JobFilter(unfinished=True)))


async def _is_over(controller: Controller, cloud: Cloud) -> bool:
    is_clean = all(instance.is_removed for instance in cloud.instances.values())
    return is_clean and not await controller.jobs(JobFilter(unfinished=True))


async def _examine(controller: Controller, witness: InvariantChecker, home: Home) -> list[str]:
    jobs = await controller.jobs(JobFilter())
    for job in jobs:
        logs: Logs = defaultdict(bytes)
        async for chunk in controller.logs(job.id):
            logs[chunk.task, chunk.attempt, chunk.rank] += chunk.data
        witness.judge(job, logs)
    witness.judge_the_rest(jobs, home.path)

    history = [
        f"{event.at % 100_000:9.3f} job {event.job}: {event.message}"
        async for event in controller.events(None)
    ]
    history += [str(each) for job in jobs for each in witness.executions_of(job.id)]
    history += map(str, witness.cloud.instances.values())
    prefix = f"jobsctl-{controller.components.providers.context.installation}-"
    return [line.replace(prefix, "") for line in history]


class _ExceptionCollector(logging.Handler):
    """The controller survives an exception that it did not expect, but that is still a bug."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self._kernel = kernel

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and not isinstance(record.exc_info[1], JobsctlError):
            error = {"message": record.getMessage(), "exception": record.exc_info[1]}
            self._kernel.errors.append(error)
