"""`jobsctl controller`: start, run, stop and status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobsctl.cli import display
from jobsctl.cli.command import Group, run_async, with_client
from jobsctl.cli.options import output_option, together
from jobsctl.errors import ControllerRunningError, InvalidInputError

if TYPE_CHECKING:
    from jobsctl.client.client import Client
    from jobsctl.client.login import Login
    from jobsctl.home import Home
    from jobsctl.server.tls import Listener

IDLE_EXIT_CODE = 10

_MODULES = {
    "install": "install",
    "up": "hosting",
    "down": "hosting",
    "backup": "backup",
    "restore": "backup",
}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
listen_options = together(
    click.option("--listen", metavar="HOST:PORT", help="Also serve holders of tokens here."),
    click.option("--tls-cert", type=_FILE, help="The certificate chain, as PEM."),
    click.option("--tls-key", type=_FILE, help="Its key."),
    click.option("--self-signed", is_flag=True, help="Make a certificate, for clients to pin."),
    click.option("--behind-proxy", is_flag=True, help="A proxy in front provides TLS."),
)


def listener_of(home: "Home", flags: dict[str, Any]) -> "Listener | None":
    if flags["listen"]:
        from jobsctl.server.tls import Listener

        return Listener.of_flags(home, **flags)
    if any(flags.values()):
        raise InvalidInputError("The options for TLS need --listen.")
    return None


@contextmanager
def holding(home: "Home") -> Iterator[None]:
    from jobsctl.home import try_lock

    home.create()
    with try_lock(home.lock) as is_ours:
        if not is_ours:
            raise ControllerRunningError(f"A controller is already running in {home.path}.")
        home.lock.write_text(str(os.getpid()))
        yield


async def facts_of(home: "Home", login: "Login | None" = None) -> dict[str, Any]:
    """Of the home's own controller, which is started if need be, or of that one, without a wait."""
    from jobsctl.client.api import open_api_at

    async with open_api_at(home, login, patience=0) as api:
        return dict(await api.call("GET", "/v1/controller"))


@click.group(cls=Group, modules=_MODULES)
def controller() -> None:
    """Start, deploy and inspect the controller."""


@controller.command()
def start() -> None:
    """Start it in the background. Any command that needs it does so too."""
    from jobsctl.home import Home

    display.say(f"The controller is running (pid {run_async(facts_of, Home())['pid']}).")
    _remark_on_login(Home())


@controller.command()
@listen_options
@click.option(
    "--exit-when-idle",
    type=click.FloatRange(0, 1e7, min_open=True),
    metavar="MINUTES",
    help=f"Exit with code {IDLE_EXIT_CODE} after this long without a job or a user.",
)
def run(exit_when_idle: float | None, **flags: Any) -> None:
    """Run it in the foreground. With --listen, it serves a team."""
    from jobsctl.home import Home

    home = Home()
    if listener := listener_of(home, flags):
        _make_way(home)
    with holding(home):
        from jobsctl.server import process

        if process.run(home, listener, exit_when_idle and 60 * exit_when_idle):
            sys.exit(IDLE_EXIT_CODE)


@controller.command()
def stop() -> None:
    """Stop it. Jobs go on, but are not recovered until it is back."""
    from jobsctl.client import daemon
    from jobsctl.home import Home

    stopped = daemon.stop(Home())
    display.say(
        "The controller is stopped. Jobs go on." if stopped else "No controller is running."
    )
    _remark_on_login(Home())


@controller.command()
@output_option("text", "json")
@with_client
async def status(client: "Client", output: str | None) -> None:
    """Say whether it is running. Exits 1 if not."""
    from jobsctl.client import daemon

    api = client.api
    running = api.login or daemon.is_listening(api.home)
    facts: dict[str, Any] = await facts_of(api.home, api.login) if running else {"pid": None}
    if output == "json":
        display.print_json(facts)
    elif running:
        jobs = display.counted(facts["active_jobs"], "active job")
        click.echo(f"Running (pid {facts['pid']}, version {facts['version']}), with {jobs}.")
        if api.endpoint:
            click.echo(f"It is at {api.endpoint}, and knows you as {facts['user']}.")
        elif facts["listen"]:
            click.echo(f"It listens on {facts['listen']}.")
        if facts["fingerprint"]:
            click.echo(f"Its certificate's fingerprint is {facts['fingerprint']}.")
    else:
        click.echo("Not running.")
    if not running:
        sys.exit(1)


def _make_way(home: "Home") -> None:
    """Any command may have started a controller that serves only the socket."""
    from jobsctl.client import daemon

    if daemon.is_listening(home) and not (facts := run_async(facts_of, home))["listen"]:
        display.say(f"Taking over from the controller with pid {facts['pid']}.")
        daemon.stop(home, facts["pid"])


def _remark_on_login(home: "Home") -> None:
    from jobsctl.client.login import current_login

    if login := current_login(home):
        display.remark(f"that is about this machine; other commands use {login.endpoint}")
