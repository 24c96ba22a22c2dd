"""`jobsctl login` and `jobsctl logout`: choose the controller that commands talk to."""

import sys

import click

from jobsctl.cli import display
from jobsctl.cli.command import interruptible, run_async
from jobsctl.errors import InvalidInputError


@click.command(short_help="Log in to a team's controller.")
@click.argument("endpoint", required=False)
@click.option("--fingerprint", metavar="SHA256", help="Trust only this certificate.")
@click.option(
    "--ca-file",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Trust this certificate authority instead of the system's.",
)
def login(endpoint: str | None, fingerprint: str | None, ca_file: str | None) -> None:
    """Log in to the controller at ENDPOINT, which later commands then use.

    ENDPOINT defaults to `api_server.endpoint`. The token is asked for on the terminal, or read from
    standard input.
    """
    from jobsctl.client.api import controller_info
    from jobsctl.client.login import Login, configured_endpoint, store_login
    from jobsctl.home import Home

    home = Home()
    configured = configured_endpoint(home)[0]
    if not (endpoint := (endpoint or configured or "").rstrip("/")):
        raise InvalidInputError("Give the controller's address, as in https://HOST:8443.")
    if configured and configured != endpoint:
        raise InvalidInputError(f"`api_server.endpoint` or JOBSCTL_ENDPOINT is {configured}.")
    if fingerprint and ca_file:
        raise InvalidInputError("Pass --fingerprint or --ca-file, not both.")
    fingerprint = fingerprint and fingerprint.replace(":", "").lower()
    Login(endpoint, "", fingerprint, ca_file)  # validates them before the token is asked for
    if sys.stdin.isatty():
        with interruptible():  # so that Ctrl-C turns the terminal's echo back on
            token = click.prompt("Token", hide_input=True, err=True)
    else:
        token = sys.stdin.read()
    new_login = Login(endpoint, token.strip(), fingerprint, ca_file)
    info = run_async(controller_info, home, new_login)
    store_login(home, new_login)
    display.echo(f"Logged in to {endpoint} as {display.sanitize(info['user'])} ({info['role']}).")


@click.command()
def logout() -> None:
    """Forget the token, and use this machine's controller again."""
    from jobsctl.client.login import configured_endpoint
    from jobsctl.home import Home

    home = Home()
    home.login.unlink(missing_ok=True)
    display.echo("Logged out.")
    if configured := configured_endpoint(home)[0]:
        display.warn(f"`api_server.endpoint` or JOBSCTL_ENDPOINT is still set to {configured}")
