"""Creates, upgrades and deletes a controller's VM, for `jobsctl controller up` and `down`."""

from dataclasses import replace
from pathlib import Path

from jobsctl.accounts import local_user
from jobsctl.cli import display
from jobsctl.cli.command import confirm
from jobsctl.client.api import controller_info, open_api
from jobsctl.client.login import Login, configured_endpoint, store_login, stored_login
from jobsctl.deploy.machine import ControllerVm, open_controller_vm
from jobsctl.deploy.machine_spec import controller_bundle, controller_task
from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.home import Home
from jobsctl.machines import Machine
from jobsctl.providers.vm.instances import Phase
from jobsctl.spec import Config, read_config
from jobsctl.spec.config.installation import config_warnings

PORT = 8443


async def up(infra: str | None, identity: str | None, config_file: Path | None, yes: bool) -> None:
    """Launch the VM or wake it, install this version there, and log in as an admin."""
    home = Home()
    if endpoint := configured_endpoint(home)[0]:
        raise InvalidInputError(f"`api_server.endpoint` or JOBSCTL_ENDPOINT is set to {endpoint}.")
    config = read_config(config_file or home.config)
    for warning in config_warnings(config):
        display.warn(warning)
    async with open_controller_vm(home, config) as vm:
        found = await vm.machines()
        if found and (infra or identity):
            display.warn("the VM already exists, so --infra and --identity have no effect")
        machine = found[0].machine if found else await _launch(vm, config, infra, identity, yes)
        installer = await vm.enter(machine)
        display.echo(f"Installing jobsctl on {machine.id} ({installer.handle.address}).")
        await installer.install(controller_bundle(config, PORT))
        deploy_home = vm.providers.context.home
        fingerprint = (await installer.status())["fingerprint"]
        token = previous.token if (previous := stored_login(deploy_home)) else ""
        login = Login(f"https://{installer.handle.address}:{PORT}", token, fingerprint)
        try:
            await controller_info(home, login)
        except JobsctlError:  # there is no token yet, or it was revoked
            login = replace(login, token=await installer.admin_token(local_user()))
    store_login(home, login)
    store_login(deploy_home, login)  # `down` needs it, even after a login elsewhere
    cloud = machine.cloud
    async with open_api(home, login) as api:
        findings = (await api.call("POST", "/v1/checks", json={"clouds": [cloud]}))[cloud]
    display.echo(f"The controller is at {login.endpoint}, and you are logged in as an admin.")
    for finding in findings:
        if not finding["works"]:
            display.warn(f"{cloud}: {finding['message']}")
    display.hint("Give others access with `jobsctl token create NAME`.")


async def _launch(
    vm: ControllerVm, config: Config, infra: str | None, identity: str | None, yes: bool
) -> Machine:
    task = controller_task(config, infra, identity, PORT)
    ranking = await vm.offers(task)
    best = ranking.offers[0]
    display.echo(f"Controller: {best.instance_type} on {best.place} · {display.price(best.price)}")
    if not identity:
        display.warn("without --identity it has no credentials, so it cannot launch machines")
    if not yes:
        confirm("Launch it?", "The VM costs money.", default=True)
    return await vm.launch(task, ranking, display.warn)


async def down(force: bool, yes: bool) -> None:
    """Delete the VM and forget the login. Without `force`, refuse while it has active jobs."""
    home = Home()
    async with open_controller_vm(home, read_config(home.config)) as vm:
        deploy_home = vm.providers.context.home
        machines, login = await vm.machines(), stored_login(deploy_home)
        were_idle = all(each.phase is Phase.STOPPED and each.ended_itself for each in machines)
        if login and not were_idle and not force:
            await _check_idle(home, login)
        vm_ids = ", ".join(each.machine.id for each in machines)
        if machines and not yes:
            confirm(f"Delete {vm_ids}, with its history?", f"This would delete {vm_ids}.", False)
        await vm.remove()
    if login and (current := stored_login(home)) and current.fingerprint == login.fingerprint:
        home.login.unlink()
    deploy_home.login.unlink(missing_ok=True)
    display.echo(f"Deleted {vm_ids}." if machines else "There is no controller VM to delete.")


async def _check_idle(home: Home, login: Login) -> None:
    risk = "With --force, the machines of its jobs are left to shut themselves down."
    try:
        active = (await controller_info(home, login))["active_jobs"]
    except JobsctlError as error:
        raise JobsctlError(f"{error}\n{risk}") from None
    if active:
        raise InvalidInputError(f"It has {display.plural(active, 'active job')}. {risk}")
