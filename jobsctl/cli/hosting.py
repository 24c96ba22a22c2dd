"""`jobsctl controller up` and `down`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobsctl.accounts import local_user
from jobsctl.cli import display
from jobsctl.cli.command import confirm, run_async
from jobsctl.cli.controller import facts_of
from jobsctl.cli.options import yes_option
from jobsctl.errors import InvalidInputError, JobsctlError

if TYPE_CHECKING:
    from jobsctl.client.login import Login
    from jobsctl.deploy.machine import Hosting
    from jobsctl.home import Home
    from jobsctl.machines import Machine
    from jobsctl.spec import Config

PORT = 8443


@click.command(short_help="Put it on a VM, or wake or upgrade it there, and log in.")
@click.option("--infra", metavar="CLOUD[/REGION[/ZONE]]", help="Over `jobs.controller.resources`.")
@click.option("--identity", metavar="NAME", help="The role or service account that it acts as.")
@click.option(
    "--config",
    "config_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Its config.yaml. Default: yours.",
)
@yes_option
def up(**options: Any) -> None:
    """Put a controller on a VM, and log in to it as an admin.

    Run again, it wakes the VM, and gives it this version of jobsctl and the config.
    """
    run_async(_up, **options)


@click.command(short_help="Delete its VM, with the history of its jobs.")
@click.option("--force", is_flag=True, help="Even if it has active jobs, or cannot be asked.")
@yes_option
def down(force: bool, yes: bool) -> None:
    """Delete the VM that `up` made, with its tokens and the history of its jobs."""
    run_async(_down, force, yes)


async def _up(infra: str | None, identity: str | None, config_file: Path | None, yes: bool) -> None:
    from dataclasses import replace

    from jobsctl.client.api import open_api_at
    from jobsctl.client.login import Login, named_endpoint, store_login, stored_login
    from jobsctl.deploy.machine import open_hosting
    from jobsctl.deploy.machine_spec import controller_parcel
    from jobsctl.home import Home
    from jobsctl.spec import read_config
    from jobsctl.spec.config.installation import remarks_on_home

    home = Home()
    if named := named_endpoint(home)[0]:
        raise InvalidInputError(f"`api_server.endpoint` or JOBSCTL_ENDPOINT already says {named}.")
    config = read_config(config_file or home.config)
    for remark in remarks_on_home(config):
        display.remark(remark)
    async with open_hosting(home, config) as hosting:
        found = await hosting.machines()
        if found and (infra or identity):
            display.remark("the VM is there already, so --infra and --identity have no effect")
        machine = (
            found[0].machine if found else await _launch(hosting, config, infra, identity, yes)
        )
        vm = await hosting.enter(machine)
        display.say(f"Installing jobsctl on {machine.id} ({vm.guest.address}).")
        await vm.install(controller_parcel(config, PORT))
        own_home = hosting.providers.context.home
        fingerprint, before = (await vm.facts())["fingerprint"], stored_login(own_home)
        login = Login(
            f"https://{vm.guest.address}:{PORT}", before.token if before else "", fingerprint
        )
        try:
            await facts_of(home, login)
        except JobsctlError:  # there is no token yet, or it was revoked
            login = replace(login, token=await vm.admin_token(local_user()))
    store_login(home, login)
    store_login(own_home, login)  # for `down`, wherever we log in meanwhile
    cloud = machine.cloud
    async with open_api_at(home, login) as api:
        findings = (await api.call("POST", "/v1/checks", json={"clouds": [cloud]}))[cloud]
    display.say(f"The controller is at {login.endpoint}, and you are logged in as an admin.")
    for finding in findings:
        if not finding["works"]:
            display.remark(f"{cloud}: {finding['message']}")
    display.hint("Let others in with `jobsctl token create NAME`.")


async def _launch(
    hosting: "Hosting", config: "Config", infra: str | None, identity: str | None, yes: bool
) -> "Machine":
    from jobsctl.deploy.machine_spec import controller_task

    task = controller_task(config, infra, identity, PORT)
    ranking = await hosting.offers(task)
    best = ranking.offers[0]
    display.say(f"Controller: {best.instance_type} on {best.place} · {display.price(best.price)}")
    if not identity:
        display.remark("without --identity it has no credentials, so it cannot launch machines")
    if not yes:
        confirm("Launch it?", "The VM costs money.", default=True)
    return await hosting.launch(task, ranking, display.remark)


async def _down(force: bool, yes: bool) -> None:
    from jobsctl.client.login import stored_login
    from jobsctl.deploy.machine import open_hosting
    from jobsctl.home import Home
    from jobsctl.providers.vm.instances import Phase
    from jobsctl.spec import read_config

    home = Home()
    async with open_hosting(home, read_config(home.config)) as hosting:
        own_home = hosting.providers.context.home
        machines, login = await hosting.machines(), stored_login(own_home)
        were_idle = all(each.phase is Phase.STOPPED and each.ended_itself for each in machines)
        if login and not were_idle and not force:
            await _check_idle(home, login)
        which = ", ".join(each.machine.id for each in machines)
        if machines and not yes:
            confirm(f"Delete {which}, with its history?", f"This would delete {which}.", False)
        await hosting.remove()
    if login and (current := stored_login(home)) and current.fingerprint == login.fingerprint:
        home.login.unlink()
    own_home.login.unlink(missing_ok=True)
    display.say(f"Deleted {which}." if machines else "`jobsctl controller up` has left no VM.")


async def _check_idle(home: "Home", login: "Login") -> None:
    risk = "With --force, the machines of its jobs are left to end themselves."
    try:
        active = (await facts_of(home, login))["active_jobs"]
    except JobsctlError as error:
        raise JobsctlError(f"{error}\n{risk}") from None
    if active:
        raise InvalidInputError(f"It has {display.counted(active, 'active job')}. {risk}")
