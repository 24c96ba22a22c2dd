"""Runs the real controller through seeded faults, and checks its promises."""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from jobsctl.sim.faults.scenario import ScenarioResult, run_scenario


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=_count, default=200, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, and print its history")


async def measure(arguments: argparse.Namespace) -> dict:
    began = time.monotonic()
    with ProcessPoolExecutor() as pool:
        if arguments.replay is None:
            seeds = range(arguments.first, arguments.first + arguments.seeds)
            results = list(pool.map(_run_and_report, seeds, chunksize=10))
        else:
            results = [pool.submit(_run_and_report, arguments.replay, in_full=True).result()]
    if failed := [result.seed for result in results if result.violations]:
        sys.exit(f"{len(failed)} of {len(results)} seeds failed. Try --replay {failed[0]}.")
    return {
        "seeds": len(results),
        "violations": sum(len(result.violations) for result in results),
        "seconds": time.monotonic() - began,
        "counts": dict(sorted(sum((result.tally for result in results), Counter()).items())),
    }


def _run_and_report(seed: int, in_full: bool = False) -> ScenarioResult:
    result = run_scenario(seed)
    lines = [f"seed {seed}: {each.promise}: {each.detail}" for each in result.violations]
    for line in [*result.history, *lines] if in_full else lines:
        print(line, file=sys.stderr)
    return replace(result, history=[])


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected at least 1")
    return int(text)
