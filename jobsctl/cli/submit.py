"""`jobsctl submit`."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobsctl.cli import display, ids
from jobsctl.cli.command import confirm, with_client
from jobsctl.cli.options import always_so, output_option, unsupported, yes_option
from jobsctl.cli.submit_flags import job_flags, overrides_of
from jobsctl.errors import InvalidInputError
from jobsctl.status import Status

if TYPE_CHECKING:
    from jobsctl.client.client import Client
    from jobsctl.client.draft import Draft
    from jobsctl.client.job import Jobs
    from jobsctl.spec import JobSpec

_PROGRESS_FROM_BYTES = 8 << 20

detach_option = click.option(
    "-d", "--detach-run", "--async", "detach", is_flag=True, help="Do not follow the log."
)


def _grid(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for item in given:
        name, _, values = item.partition("=")
        if not values or name in grid:
            raise click.BadParameter(f"give each variable once, as in LR=0.1,0.01, not {item!r}")
        grid[name] = [value.strip() for value in values.split(",")]
    return grid


@click.command(short_help="Submit a job file, or a command.")
@click.argument(
    "entrypoint", nargs=-1, required=True, metavar="FILE | -- COMMAND", type=click.Path()
)
@yes_option
@detach_option
@output_option("id", "json")
@click.option("--dry-run", "--dryrun", is_flag=True, help="Show the places and files, and stop.")
@job_flags
@click.option("--num-jobs", type=click.IntRange(min=1), default=1, help="Submit this many.")
@click.option("--sweep", multiple=True, callback=_grid, metavar="NAME=A,B", help="A grid's axis.")
@click.option(
    "--max-parallel", type=click.IntRange(1, 2**31), help="Run at most this many at once."
)
@click.option("-p", "--pool", help="Run on this pool's workers.")
@click.option(
    "--depends-on",
    type=ids.JOB_IDS,
    multiple=True,
    callback=ids.flatten,
    metavar="IDS",
    help="Start once these jobs have succeeded.",
)
@unsupported("--job-group")
@always_so("--no-job-group")
@unsupported("-w", "--workspace")
@with_client
async def submit(
    client: "Client",
    entrypoint: tuple[str, ...],
    yes: bool,
    detach: bool,
    output: str | None,
    dry_run: bool,
    **flags: Any,
) -> Status | None:
    """Submit a job file, or a command, and follow its log. Ctrl-C detaches.

    A resource flag with the value `none` clears what the file says.
    """
    from jobsctl.client.batch import Batch

    if dry_run and output == "id":
        raise InvalidInputError("--dry-run makes no job, so it has no id to print.")
    batch = Batch(*map(flags.pop, ("num_jobs", "sweep", "max_parallel", "depends_on", "pool")))
    async with client.draft(_source(entrypoint), overrides_of(flags), batch) as draft:
        if not review(draft, yes, dry_run, output):
            return None
        with upload_progress(draft) as on_progress:
            jobs = await draft.send(on_progress)
    return await announce(jobs, detach, output)


def review(draft: "Draft", yes: bool, dry_run: bool, output: str | None) -> bool:
    """Say what would be done, and ask if it takes consent. Return whether to go on."""
    _describe(draft)
    if dry_run:
        _print_choices(draft, output)
    elif draft.preview.needs_consent and not yes:
        _ask(draft)
    return not dry_run


async def announce(jobs: "Jobs", detach: bool, output: str | None) -> Status | None:
    """Say what was submitted, and unless told not to, follow it."""
    if output:
        click.echo(
            "\n".join(map(str, jobs.ids)) if output == "id" else json.dumps({"job_ids": jobs.ids})
        )
        return None
    display.say(f"Submitted {ids.describe(jobs.ids)}.")
    if len(jobs) > 1:
        display.hint(f"Wait for them with `jobsctl wait {ids.reference(jobs.ids)}`.")
    elif detach:
        display.hint(f"Follow its log with `jobsctl logs {jobs[0].id}`.")
    else:
        from jobsctl.cli.follow import follow

        return await follow(jobs[0])
    return None


def _source(words: tuple[str, ...]) -> "Path | JobSpec":
    from jobsctl.spec import JobSpec

    first = words[0]
    after_dashes = sys.argv[-len(words) - 1 :] == ["--", *words]
    is_yaml = first.lower().endswith((".yaml", ".yml")) and (
        " " not in first or os.path.exists(first)
    )
    if is_yaml and len(words) > 1:
        raise InvalidInputError(f"Submit one job file at a time. What is {words[1]!r}?")
    is_one_word = len(words) == 1 and (" " not in first or os.path.exists(first))
    if is_yaml or (is_one_word and not after_dashes):
        if not is_yaml and not os.path.exists(first):
            raise InvalidInputError(f"There is no file {first}. A command goes after `--`.")
        return Path(first)
    # One word is a line of shell. Several are a program and its arguments, which stay as they are.
    return JobSpec(run=first if len(words) == 1 else shlex.join(words))


def _describe(draft: "Draft") -> None:
    preview = draft.preview
    subject = draft.batch.worker_of and f"Each worker of {draft.batch.worker_of}"
    for task, offers, files in zip(draft.spec.tasks, preview.offers, draft.files, strict=True):
        if not offers:
            continue
        best = offers[0]
        machine = " ".join(filter(None, [best.instance_type, best.accelerator, "spot" * best.spot]))
        parts = [
            f"{display.counted(task.num_nodes, 'node')} on {best.place}"
            + f" ({machine})" * bool(machine)
        ]
        if not draft.batch.pool:
            parts.append(display.price(best.price and best.price * task.num_nodes))
        if files.trees:
            parts.append(f"{display.counted(files.file_count, 'file')}, {display.size(files.size)}")
        name = click.style(display.plain(subject or task.name or "Job"), bold=True)
        display.say(f"{name}: {' · '.join(parts)}")
    if draft.batch.worker_of:
        from jobsctl.spec.job.pool_rules import size_range

        most = size_range(draft.spec.tasks[0].pool, draft.batch.workers)[1]
        display.say(f"The pool keeps up to {display.counted(most, 'worker')} until `pool down`.")
    if (size := draft.batch.size) > 1:
        at_once = min(size, draft.batch.max_parallel or size)
        display.say(f"The sweep has {size:,} jobs like this, and runs up to {at_once:,} at once.")
    for remark in draft.remarks:
        display.remark(remark)
    if not draft.is_remote and any(offer.price for offers in preview.offers for offer in offers):
        display.remark(
            "while this computer is off, jobs keep running but are not recovered;"
            " `jobsctl controller up` puts the controller on a VM"
        )


def _print_choices(draft: "Draft", output: str | None) -> None:
    paths = [path for files in draft.files for path in files.listing()]
    if output == "json":
        display.print_json({**vars(draft.preview), "remarks": draft.remarks, "files": paths})
        return
    for offers in filter(None, draft.preview.offers):
        click.echo(display.offers_table(offers))
    if paths:
        click.echo("\n".join(["", click.style("FILES", bold=True), *map(display.plain, paths)]))
    display.hint("Nothing was submitted.")


def _ask(draft: "Draft") -> None:
    subject = "The pool" if draft.batch.worker_of else "The job"
    if all(offer.place.startswith("local/") for offers in draft.preview.offers for offer in offers):
        place = "the controller's machine" if draft.is_remote else "this machine"
        confirm(f"Run it on {place}?", f"{subject} would run on {place}.", default=True)
    else:
        confirm("Launch it?", f"{subject} may cost money.", default=True)


@contextmanager
def upload_progress(draft: "Draft") -> Iterator[Callable[[int, int], None]]:
    if sum(files.size for files in draft.files) < _PROGRESS_FROM_BYTES or not sys.stderr.isatty():
        yield lambda done, size: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    columns = ("Uploading", BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("")
        yield lambda done, size: progress.update(bar, completed=done, total=size)
