"""Parsing and printing of job ids. A sweep is written as the range of its jobs' ids."""

import re
from collections.abc import Sequence

import click

from jobsctl.cli.options import Decorator


def parse_ids(text: str) -> list[int]:
    """The parameter type for ids and ranges, as in `3,10-19`."""
    from jobsctl.views import MAX_SWEEP_SIZE

    ids: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,30})(?:-(\d{1,30}))?\s*", part, re.ASCII)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < first + MAX_SWEEP_SIZE:
            raise click.BadParameter(f"{part!r} is not a job's id, or a range such as 10-19.")
        ids += range(first, last + 1)
    return ids


def merge_ids(ctx: click.Context, param: click.Parameter, given: Sequence[list[int]]) -> list[int]:
    """The callback that joins the values of a repeated parameter, without duplicates."""
    return list(dict.fromkeys(job_id for ids in given for job_id in ids))


def ids_argument(required: bool = True) -> Decorator:
    metavar = "ID..." if required else "[ID]..."
    return click.argument(
        "job_ids", type=parse_ids, nargs=-1, required=required, callback=merge_ids, metavar=metavar
    )


def describe_ids(ids: Sequence[int]) -> str:
    """Name the jobs in a message, as in `job 3`, `jobs 10-19` or `4 jobs`."""
    if len(ids) == 1:
        return f"job {ids[0]}"
    is_range = max(ids) - min(ids) + 1 == len(ids)
    return f"jobs {min(ids)}-{max(ids)}" if is_range else f"{len(ids):,} jobs"
