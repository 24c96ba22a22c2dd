"""Shows what a submission would do and asks for consent, for `submit` and `pool apply`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from jobsctl.cli import display
from jobsctl.cli.command import confirm
from jobsctl.client.draft import Draft
from jobsctl.client.staging import Progress, ignore_progress
from jobsctl.spec.job.pool_rules import size_range

_PROGRESS_FROM_BYTES = 8 << 20


def review(draft: Draft, yes: bool, dry_run: bool, output: str | None) -> bool:
    """Print a summary, and ask for consent if it is needed. Return whether to submit."""
    _print_summary(draft)
    if dry_run:
        _print_dry_run(draft, output)
    elif draft.preview.needs_consent and not yes:
        _ask_consent(draft)
    return not dry_run


def _print_summary(draft: Draft) -> None:
    preview = draft.preview
    subject = draft.batch.worker_of and f"Each worker of {draft.batch.worker_of}"
    for task, offers, files in zip(draft.spec.tasks, preview.offers, draft.files, strict=True):
        if not offers:
            continue
        best = offers[0]
        market = "spot" if best.spot else None
        machine = " ".join(filter(None, [best.instance_type, best.accelerator, market]))
        nodes = f"{display.plural(task.num_nodes, 'node')} on {best.place}"
        parts = [f"{nodes} ({machine})" if machine else nodes]
        if not draft.batch.pool:
            parts.append(display.price(best.price and best.price * task.num_nodes))
        if files.trees:
            parts.append(f"{display.plural(files.file_count, 'file')}, {display.size(files.size)}")
        name = click.style(display.sanitize(subject or task.name or "Job"), bold=True)
        display.echo(f"{name}: {' · '.join(parts)}")
    if draft.batch.worker_of:
        most = size_range(draft.spec.tasks[0].pool, draft.batch.workers)[1]
        display.echo(f"The pool keeps up to {display.plural(most, 'worker')} until `pool down`.")
    if (size := draft.batch.size) > 1:
        at_once = min(size, draft.batch.max_parallel or size)
        display.echo(f"The sweep has {size:,} jobs like this, and runs up to {at_once:,} at once.")
    for warning in draft.warnings:
        display.warn(warning)
    if not draft.is_remote and any(offer.price for offers in preview.offers for offer in offers):
        display.warn(
            "while this computer is off, jobs keep running but are not recovered;"
            " `jobsctl controller up` puts the controller on a VM"
        )


def _print_dry_run(draft: Draft, output: str | None) -> None:
    paths = [path for files in draft.files for path in files.listing()]
    if output == "json":
        display.print_json({**vars(draft.preview), "remarks": draft.warnings, "files": paths})
        return
    for offers in filter(None, draft.preview.offers):
        click.echo(display.offers_table(offers))
    if paths:
        click.echo("\n".join(["", click.style("FILES", bold=True), *map(display.sanitize, paths)]))
    display.hint("Nothing was submitted.")


def _ask_consent(draft: Draft) -> None:
    subject = "The pool" if draft.batch.worker_of else "The job"
    if all(offer.place.startswith("local/") for offers in draft.preview.offers for offer in offers):
        place = "the controller's machine" if draft.is_remote else "this machine"
        confirm(f"Run it on {place}?", f"{subject} would run on {place}.", default=True)
    else:
        confirm("Launch it?", f"{subject} may cost money.", default=True)


@contextmanager
def upload_progress(draft: Draft) -> Iterator[Progress]:
    """Yield a progress callback, which draws a bar for a large upload on a terminal."""
    if sum(files.size for files in draft.files) < _PROGRESS_FROM_BYTES or not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich import console, progress

    sizes = progress.DownloadColumn(binary_units=True)
    columns = ("Uploading", progress.BarColumn(), sizes, progress.TransferSpeedColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
        bar = bars.add_task("")
        yield lambda done, size: bars.update(bar, completed=done, total=size)
