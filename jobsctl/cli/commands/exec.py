"""`jobsctl exec`: runs a command or a shell on one of a job's nodes."""

import shlex
import sys

import click

import jobsctl
from jobsctl.cli.command import with_client
from jobsctl.cli.options import JOB_ID, node_option


@click.command(short_help="Run a command or a shell on one of a job's nodes.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@click.argument("words", nargs=-1, metavar="[-- COMMAND]")
@node_option
@click.option("--task", help="The task's index or name. Default: the first that has nodes.")
@with_client
async def exec(
    client: "jobsctl.Client", job_id: int, words: tuple[str, ...], node: int, task: str | None
) -> None:
    """Run a command, or else a shell, in the job's directory and with its variables.

    The exit code is the command's. The job's status does not change.
    """
    from jobsctl.cli.terminal import attach, current_terminal

    command = words[0] if len(words) == 1 else shlex.join(words) or None
    terminal = current_terminal()
    async with client.job(job_id).shell(command, task=task, node=node, terminal=terminal) as shell:
        exit_code = await attach(shell, is_terminal=terminal is not None)
    sys.exit(exit_code)
