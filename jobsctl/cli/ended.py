"""Commands for jobs that have ended: `retry`, `download` and `delete`."""

import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from jobsctl.cli import display, ids
from jobsctl.cli.command import agrees, with_client
from jobsctl.cli.options import JOB_ID, always_so, output_option, yes_option
from jobsctl.cli.submit import announce, detach_option
from jobsctl.status import Status

if TYPE_CHECKING:
    from jobsctl.client.client import Client


_checkpoint_option = partial(
    click.option, "--checkpoint", type=click.IntRange(1, 2**40), metavar="N"
)


@click.command(short_help="Run an ended job again, from its checkpoint.")
@ids.ids_argument()
@click.option("--secret", multiple=True, metavar="NAME[=VALUE]", help="Set or copy a secret.")
@click.option("--secret-file", type=click.Path(dir_okay=False), help="Read a dotenv file.")
@_checkpoint_option(help="Start from this checkpoint, in place of the latest.")
@always_so("-y", "--yes")
@detach_option
@output_option("id", "json")
@with_client
async def retry(
    client: "Client",
    job_ids: list[int],
    secret: tuple[str, ...],
    secret_file: str | None,
    checkpoint: int | None,
    detach: bool,
    output: str | None,
) -> Status | None:
    """Start a new job with an ended one's files, checkpoint and SKYPILOT_TASK_ID.

    Given a sweep, as in 10-19, it retries the jobs that failed. Secrets must be given again.
    """
    from jobsctl.spec.load.variable_flags import read_env_file, variables_of_flags

    secrets = read_env_file(secret_file) | variables_of_flags("--secret", secret)
    retried = await client.several(job_ids).retry(secrets, checkpoint=checkpoint)
    return await announce(retried, detach, output)


@click.command(short_help="Fetch a job's logs and latest checkpoint.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@click.argument("directory", type=click.Path(file_okay=False), required=False)
@_checkpoint_option(help="Fetch this checkpoint, in place of the latest.")
@with_client
async def download(
    client: "Client", job_id: int, directory: str | None, checkpoint: int | None
) -> None:
    """Fetch a job's logs and latest checkpoint into a new directory, by default job-ID."""
    paths = await client.job(job_id).download(directory or f"job-{job_id}", checkpoint=checkpoint)
    for path in paths:
        click.echo(path)
    if not paths:
        display.say(f"Job {job_id} has neither output nor a checkpoint.")


@click.command(short_help="Remove ended jobs, with their logs and checkpoints.")
@ids.ids_argument()
@yes_option
@with_client
async def delete(client: "Client", job_ids: list[int], yes: bool) -> None:
    """Remove ended jobs for good, with their history, logs and checkpoints."""
    question = f"Delete {ids.describe(job_ids)} for good?"
    if not yes and sys.stdin.isatty() and not agrees(question, default=False):
        raise click.Abort
    await client.several(job_ids).delete()
    display.say(f"Deleted {ids.describe(job_ids)}.")
