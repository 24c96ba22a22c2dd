"""Runs the real controller through seeded storms of faults, and checks its promises."""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from jobsctl.sim.faults.scenario import Verdict, run_scenario


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=_count, default=200, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, and tell its story")


async def measure(arguments: argparse.Namespace) -> dict:
    began = time.monotonic()
    with ProcessPoolExecutor() as pool:
        if arguments.replay is None:
            seeds = range(arguments.first, arguments.first + arguments.seeds)
            verdicts = list(pool.map(_run_and_report, seeds, chunksize=10))
        else:
            verdicts = [pool.submit(_run_and_report, arguments.replay, in_full=True).result()]
    if failed := [verdict.seed for verdict in verdicts if verdict.violations]:
        sys.exit(f"{len(failed)} of {len(verdicts)} seeds failed. Try --replay {failed[0]}.")
    return {
        "seeds": len(verdicts),
        "violations": sum(len(verdict.violations) for verdict in verdicts),
        "seconds": time.monotonic() - began,
        "met": dict(sorted(sum((verdict.tally for verdict in verdicts), Counter()).items())),
    }


def _run_and_report(seed: int, in_full: bool = False) -> Verdict:
    verdict = run_scenario(seed)
    lines = [f"seed {seed}: {each.promise}: {each.detail}" for each in verdict.violations]
    for line in [*verdict.history, *lines] if in_full else lines:
        print(line, file=sys.stderr)
    return replace(verdict, history=[])


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected at least 1")
    return int(text)
