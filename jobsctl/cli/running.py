"""Commands for jobs that are under way: `cancel`, `preempt` and `exec`."""

import shlex
import sys
from typing import TYPE_CHECKING

import click

from jobsctl.cli import display, ids
from jobsctl.cli.command import confirm, latest_job, with_client
from jobsctl.cli.options import JOB_ID, always_so, node_option, unsupported, yes_option
from jobsctl.errors import InvalidInputError

if TYPE_CHECKING:
    from jobsctl.client.client import Client


@click.command()
@ids.ids_argument(required=False)
@click.option("-n", "--name", help="Cancel the unfinished job of this name.")
@click.option("-a", "--all", "mine", is_flag=True, help="Cancel all your jobs.")
@click.option("-u", "--all-users", is_flag=True, help="Cancel everyone's jobs.")
@always_so("--graceful")
@unsupported("--graceful-timeout")
@click.option("-p", "--pool", help="Cancel your unfinished jobs on this pool.")
@unsupported("--task")
@yes_option
@with_client
async def cancel(
    client: "Client",
    job_ids: list[int],
    name: str | None,
    pool: str | None,
    mine: bool,
    all_users: bool,
    yes: bool,
) -> None:
    """Cancel jobs. Returns once that is stored."""
    if sum(map(bool, (job_ids, name, pool or mine or all_users))) != 1:
        raise InvalidInputError(
            "Say which jobs to cancel: their ids, a name with -n, a pool with -p, or all with -a."
        )
    chosen = job_ids or await _unfinished(client, name, pool, all_users)
    if (mine or all_users) and not pool:
        for each in await client.pools():
            display.remark(f"the pool {each.name} keeps its workers until `jobsctl pool down`")
    if not chosen:
        display.say("There is no job to cancel.")
        return
    if not yes:
        await client.job(chosen[-1]).info()  # do not ask about a job that is not there
        which = ids.describe(chosen)
        confirm(f"Cancel {which}?", f"This would cancel {which}.", default=False)
    if cancelled := await client.several(chosen).cancel():
        display.say(f"Cancelling {ids.describe(cancelled)}.")
    if ended := sorted(set(chosen) - set(cancelled)):
        display.say(f"{ids.describe(ended).capitalize()} had already ended.")


async def _unfinished(
    client: "Client", name: str | None, pool: str | None, all_users: bool
) -> list[int]:
    user = None if all_users else await client.api.user()
    if pool:
        await client.pool(pool).info()  # a misspelt name is not a pool without jobs
    jobs = await client.jobs(name=name, pool=pool, user=user, unfinished=bool(name), unsettled=True)
    if name and len({job.sweep.first_id if job.sweep else job.id for job in jobs}) > 1:
        which = ", ".join(str(job.id) for job in jobs[:10])
        raise InvalidInputError(f"Jobs {which} are all named {name}. Give their ids.")
    return [job.id for job in jobs] or ([await latest_job(client, name, user)] if name else [])


@click.command(short_help="Take a node away, to see the job recover.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@click.option("--notice", type=click.FloatRange(0, 86400), metavar="SECONDS", help="Warn it first.")
@node_option
@with_client
async def preempt(client: "Client", job_id: int, notice: float | None, node: int) -> None:
    """Really take a node away, as a drill, to see the job recover."""
    await client.job(job_id).preempt(notice=notice, node=node)
    if notice:
        display.say(f"Rank {node} of job {job_id} will be preempted in {notice:g} s.")
    else:
        display.say(f"Preempted rank {node} of job {job_id}.")
    display.hint(f"Watch it recover with `jobsctl logs {job_id}`.")


@click.command(short_help="Run a command or a shell on one of a job's nodes.")
@click.argument("job_id", type=JOB_ID, metavar="ID")
@click.argument("words", nargs=-1, metavar="[-- COMMAND]")
@node_option
@click.option("--task", help="Its index or name. Default: the first that has machines.")
@with_client
async def exec(
    client: "Client", job_id: int, words: tuple[str, ...], node: int, task: str | None
) -> None:
    """Run a command, or else a shell, in the job's directory and with its variables.

    The exit code is the command's. The job's status does not change.
    """
    from jobsctl.cli import console

    command = words[0] if len(words) == 1 else shlex.join(words) or None
    terminal = console.terminal()
    async with client.job(job_id).shell(command, task=task, node=node, terminal=terminal) as shell:
        exit_code = await console.attach(shell, is_terminal=terminal is not None)
    sys.exit(exit_code)
