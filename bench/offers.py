"""The time to rank 50,000 offers, and the EC2 calls that it takes to watch 1,000 instances."""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

import tests.conftest  # noqa: F401 - keeps the AWS SDK away from real accounts
from jobsctl.controller.nodes.gc import GC_SECONDS
from jobsctl.controller.scheduling.ranking import rank
from jobsctl.providers.common.catalog_csv import InstanceType, PriceRow, write_csv
from jobsctl.providers.registry import Providers
from jobsctl.spec import JobSpec
from tests.providers.aws.fixtures import AWS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offers", type=int, default=50_000)
    parser.add_argument("--instances", type=int, default=1000)


async def measure(arguments: argparse.Namespace) -> dict:
    with tempfile.TemporaryDirectory() as scratch, AWS.serving() as aws:
        async with AWS.account(Path(scratch)) as account:
            return {
                "ranking": await _rank(account.provider, Path(scratch), arguments.offers),
                "watching": await _watch(aws, account, arguments.instances),
            }


async def _rank(provider, scratch: Path, count: int) -> dict:
    """Every line of the table matches the job, and the prices are random."""
    price = Random(0).random
    vm_types = [InstanceType(f"m{number}.2xlarge", 8, 32) for number in range(count // 100)]
    zones = [(f"r{number}", f"r{number}{letter}") for number in range(25) for letter in "abcd"]
    rows = (PriceRow(vm_type, *zone, 2, price()) for vm_type in vm_types for zone in zones)
    (table := scratch / "vms.csv").write_text(write_csv(rows))
    config = {"aws": {"price_table": str(table)}}
    (task,) = JobSpec(run="true", resources={"use_spot": True}, config=config).tasks
    providers = Providers(provider.context, {"aws": lambda _: provider})
    milliseconds = []
    for _ in range(22):
        began = time.perf_counter()
        ranking = await rank(providers, task, [(0, "aws")])
        milliseconds.append(1000 * (time.perf_counter() - began))
    return {
        "offers": len(ranking.offers),
        "first ms, with reading the table": milliseconds[0],
        "median ms": statistics.median(milliseconds[1:]),
    }


async def _watch(aws, account, count: int) -> dict:
    """Count the API calls. A connected machine is not polled, so only the gc makes any."""
    machines = []
    while len(machines) < count:
        machines += await account.job(num_nodes=min(50, count - len(machines))).launch()

    async def calls(work) -> int:
        before = len(aws.calls)
        await work
        return len(aws.calls) - before

    provider = account.provider
    gc_calls = await calls(provider.machines(machines[0].region))
    return {
        "instances": len(machines),
        "calls a minute": gc_calls * 60 // GC_SECONDS,
        "calls to inspect all": await calls(asyncio.gather(*map(provider.inspect, machines))),
        "calls to terminate all": await calls(asyncio.gather(*map(provider.terminate, machines))),
    }
