"""`jobsctl checkpoints`."""

import time
from typing import TYPE_CHECKING

import click

from jobsctl.cli import display
from jobsctl.cli.command import with_client
from jobsctl.cli.options import JOB_ID, output_option

if TYPE_CHECKING:
    from jobsctl.client.client import Client


@click.command(short_help="List a job's stored checkpoints.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@output_option("table", "json")
@with_client
async def checkpoints(client: "Client", job_id: int, output: str | None) -> None:
    """List a job's stored checkpoints, newest first. `retry` and `download` take their numbers."""
    job = client.job(job_id)
    stored = await job.checkpoints()
    if output == "json":
        display.print_json(stored)
    elif not stored:
        display.say(f"Job {job_id} has no checkpoint.")
    else:
        tasks = (await job.info()).tasks
        header = ("TASK", "CHECKPOINT", "WRITTEN", "AGE", "ATTEMPT", "FILES", "SIZE", "TAKEN")
        rows = [
            (
                tasks[each.task].name,
                each.number,
                display.moment(each.at),
                display.duration(max(0, time.time() - each.at)),
                each.attempt or "earlier job",
                each.files,
                None if each.size is None else display.size(each.size),
                "by save()" if each.explicit else "automatically",
            )
            for each in stored
        ]
        first = 0 if len(tasks) > 1 else 1
        click.echo(display.table(header[first:], [row[first:] for row in rows]))
