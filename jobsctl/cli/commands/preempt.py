"""`jobsctl preempt`: preempts a node on purpose, to test a job's recovery."""

import click

import jobsctl
from jobsctl.cli import display
from jobsctl.cli.command import with_client
from jobsctl.cli.options import JOB_ID, node_option


@click.command(short_help="Preempt a node, to test that the job recovers.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@click.option("--notice", type=click.FloatRange(0, 86400), metavar="SECONDS", help="Warn it first.")
@node_option
@with_client
async def preempt(client: "jobsctl.Client", job_id: int, notice: float | None, node: int) -> None:
    """Preempt one of a job's nodes, to test that the job recovers. The node is really lost."""
    await client.job(job_id).preempt(notice=notice, node=node)
    if notice:
        display.echo(f"Rank {node} of job {job_id} will be preempted in {notice:g} s.")
    else:
        display.echo(f"Preempted rank {node} of job {job_id}.")
    display.hint(f"Watch it recover with `jobsctl logs {job_id}`.")
