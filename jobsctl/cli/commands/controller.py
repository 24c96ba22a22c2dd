"""`jobsctl controller`: runs, installs, deploys, backs up and inspects the controller."""

import sys
import time
from pathlib import Path
from typing import Any

import click

import jobsctl
from jobsctl.cli import display
from jobsctl.cli.command import OrderedGroup, interruptible, run_async, with_client
from jobsctl.cli.options import option_group, output_option, yes_option
from jobsctl.errors import InvalidInputError

IDLE_EXIT_CODE = 10

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_listen_options = option_group(
    click.option("--listen", metavar="HOST:PORT", help="Also serve users with tokens here."),
    click.option("--tls-cert", type=_FILE, help="The certificate chain, as PEM."),
    click.option("--tls-key", type=_FILE, help="The certificate's private key, as PEM."),
    click.option("--self-signed", is_flag=True, help="Make a certificate, for clients to pin."),
    click.option("--behind-proxy", is_flag=True, help="Rely on a proxy in front for TLS."),
)


@click.group(cls=OrderedGroup)
def controller() -> None:
    """Start, deploy and inspect the controller."""


@controller.command()
def start() -> None:
    """Start the controller in the background. Any command that needs it does so too."""
    from jobsctl.client.api import controller_info
    from jobsctl.home import Home

    display.echo(f"The controller is running (pid {run_async(controller_info, Home())['pid']}).")
    _warn_if_logged_in()


@controller.command()
@_listen_options
@click.option(
    "--exit-when-idle",
    type=click.FloatRange(0, 1e7, min_open=True),
    metavar="MINUTES",
    help=f"Exit with code {IDLE_EXIT_CODE} after this long without a job or a request.",
)
def run(exit_when_idle: float | None, **flags: Any) -> None:
    """Run the controller in the foreground. With --listen, it serves a team."""
    from jobsctl.client import daemon
    from jobsctl.home import Home
    from jobsctl.server.tls import ListenConfig

    home = Home()
    listen = ListenConfig.from_flags(home, **flags)
    if listen and daemon.is_listening(home):
        from jobsctl.client.api import controller_info

        # Any command may have started a controller that serves only the Unix socket.
        if not (info := run_async(controller_info, home))["listen"]:
            display.echo(f"Taking over from the controller with pid {info['pid']}.")
            daemon.stop(home, info["pid"])
    with daemon.hold_lock(home):
        from jobsctl.server import process

        if process.run(home, listen, exit_when_idle and 60 * exit_when_idle):
            sys.exit(IDLE_EXIT_CODE)


@controller.command()
def stop() -> None:
    """Stop the controller. Jobs keep running, but are not recovered until it is back."""
    from jobsctl.client import daemon
    from jobsctl.home import Home

    stopped = daemon.stop(Home())
    display.echo("Stopped. Jobs keep running." if stopped else "No controller is running.")
    _warn_if_logged_in()


@controller.command()
@output_option("text", "json")
@with_client
async def status(client: "jobsctl.Client", output: str | None) -> None:
    """Show whether the controller is running. The exit code is 1 if not, or if unhealthy."""
    from jobsctl.client import daemon
    from jobsctl.client.api import controller_info

    api = client.api
    running = api.login or daemon.is_listening(api.home)
    info: dict[str, Any] = await controller_info(api.home, api.login) if running else {"pid": None}
    if output == "json":
        display.print_json(info)
    elif running:
        jobs = display.plural(info["active_jobs"], "active job")
        click.echo(f"Running (pid {info['pid']}, version {info['version']}), with {jobs}.")
        if api.endpoint:
            click.echo(f"It is at {api.endpoint}, and knows you as {info['user']}.")
        elif info["listen"]:
            click.echo(f"It listens on {info['listen']}.")
        if backed_up_at := info.get("backed_up_at"):
            age = display.duration(time.time() - backed_up_at)
            click.echo(f"Its backup in the bucket was up to date {age} ago.")
        for problem in info.get("problems", ()):
            click.echo(f"Problem: {problem} Its log has the details.")
        if info["fingerprint"]:
            click.echo(f"Its certificate's fingerprint is {info['fingerprint']}.")
    else:
        click.echo("Not running.")
    if not running or info.get("problems"):
        sys.exit(1)


@controller.command()
@_listen_options
@click.option("--print", "only_print", is_flag=True, help="Print the unit, and change nothing.")
def install(only_print: bool, **flags: Any) -> None:
    """Install the controller as a systemd service.

    It is a system service if you are root, and otherwise a user service.
    """
    from jobsctl.cli.systemd import install_service

    install_service(flags, only_print)


@controller.command()
@click.option("--infra", metavar="CLOUD[/REGION[/ZONE]]", help="Where to launch the VM.")
@click.option("--identity", metavar="NAME", help="The role or service account that the VM uses.")
@click.option("--config", "config_file", type=_FILE, help="Its config.yaml. Default: yours.")
@yes_option
def up(**options: Any) -> None:
    """Deploy a controller on a VM, and log in as an admin.

    If the VM exists, this wakes it, and installs this version of jobsctl and the config there.
    --infra overrides `jobs.controller.resources`.
    """
    from jobsctl.cli import controller_vm

    run_async(controller_vm.up, **options)


@controller.command(short_help="Delete the controller's VM, with its job history.")
@click.option("--force", is_flag=True, help="Delete it even if it is busy or unreachable.")
@yes_option
def down(force: bool, yes: bool) -> None:
    """Delete the VM that `up` created, with its tokens and its job history."""
    from jobsctl.cli import controller_vm

    run_async(controller_vm.down, force, yes)


@controller.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_client
async def backup(client: "jobsctl.Client", file: Path) -> None:
    """Write the controller's state to a new .tar.gz file. It keeps running meanwhile."""
    from jobsctl.home import private_file

    if file.exists():
        raise InvalidInputError(f"{file} already exists.")
    with private_file(file) as archive:
        await client.api.download("/v1/backup", archive)
    display.echo(f"Wrote {file} ({display.size(file.stat().st_size)}).")
    display.hint("Keep it private: it holds the key to the jobs' secrets and machines.")


@controller.command()
@click.argument("source", metavar="FILE|BUCKET")
@click.option("--key", type=_FILE, help="For a bucket: a copy of the old home's file `key`.")
def restore(source: str, key: Path | None) -> None:
    """Restore a backup into a new home. The old controller must not run again.

    BUCKET is its `jobs.bucket`, such as s3://NAME/PREFIX, where it kept a backup by itself.
    """
    from jobsctl.client import daemon
    from jobsctl.deploy.backup import restore_backup
    from jobsctl.deploy.bucket_backup import restore_from_bucket
    from jobsctl.home import Home
    from jobsctl.spec.job.mounts import is_url

    if is_url(source) != bool(key):
        raise InvalidInputError("A backup in a bucket needs --key, and one in a file takes none.")
    with daemon.hold_lock(home := Home()):
        if key:
            run_async(lambda: restore_from_bucket(home, source, key))
        else:
            with interruptible():
                restore_backup(home, Path(source))
    display.echo(f"Restored into {home.path}. A controller that starts there takes over the jobs.")


def _warn_if_logged_in() -> None:
    from jobsctl.client.login import current_login
    from jobsctl.home import Home

    if login := current_login(Home()):
        display.warn(f"this applies to this machine only; other commands use {login.endpoint}")
