"""`jobsctl checkpoints` and `jobsctl download`: list and fetch what a job has stored."""

import click

import jobsctl
from jobsctl.cli import display
from jobsctl.cli.command import with_client
from jobsctl.cli.options import JOB_ID, checkpoint_option, output_option


@click.command(short_help="List a job's stored checkpoints.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@output_option("table", "json")
@with_client
async def checkpoints(client: "jobsctl.Client", job_id: int, output: str | None) -> None:
    """List a job's stored checkpoints, newest first.

    Pass a checkpoint's number to `retry` or `download` with --checkpoint.
    """
    job = client.job(job_id)
    stored = await job.checkpoints()
    if output == "json":
        display.print_json(stored)
    elif not stored:
        display.echo(f"Job {job_id} has no checkpoint.")
    else:
        tasks = (await job.info()).tasks
        header = ("TASK", "CHECKPOINT", "WRITTEN", "AGE", "ATTEMPT", "FILES", "SIZE", "TAKEN")
        rows = [
            (
                tasks[each.task].name,
                each.number,
                display.timestamp(each.at),
                display.elapsed(each.at),
                each.attempt or "earlier job",
                each.files,
                None if each.size is None else display.size(each.size),
                "by save()" if each.explicit else "automatically",
            )
            for each in stored
        ]
        first = 0 if len(tasks) > 1 else 1  # a single task needs no TASK column
        click.echo(display.table(header[first:], [row[first:] for row in rows]))


@click.command(short_help="Download a job's logs and latest checkpoint.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@click.argument("directory", type=click.Path(file_okay=False), required=False)
@checkpoint_option("Download this checkpoint instead of the latest.")
@with_client
async def download(
    client: "jobsctl.Client", job_id: int, directory: str | None, checkpoint: int | None
) -> None:
    """Download a job's logs and latest checkpoint into a new directory, by default job-ID."""
    paths = await client.job(job_id).download(directory or f"job-{job_id}", checkpoint=checkpoint)
    for path in paths:
        click.echo(path)
    if not paths:
        display.echo(f"Job {job_id} has neither output nor a checkpoint.")
