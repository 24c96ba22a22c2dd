"""`jobsctl` itself: which commands there are, and errors as messages."""

import os
import sys
from typing import Any, NoReturn

import click

from jobsctl import __version__
from jobsctl.cli import INTERRUPTED
from jobsctl.cli.command import Group
from jobsctl.errors import JobsctlError

_BROKEN_PIPE = 141
# In the order of `--help`.
_MODULES = {
    "submit": "submit",
    "queue": "queue",
    "show": "show",
    "logs": "logs",
    "events": "events",
    "wait": "events",
    "cancel": "running",
    "preempt": "running",
    "exec": "running",
    "checkpoints": "checkpoints",
    "retry": "ended",
    "download": "ended",
    "delete": "ended",
    "pool": "pool",
    "validate": "validate",
    "schema": "validate",
    "check": "providers",
    "offers": "providers",
    "dashboard": "dashboard",
    "login": "login",
    "logout": "login",
    "token": "token",
    "controller": "controller",
    "completion": "root",
}


class _Root(Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """With `jobs` and `launch`, `alias sky=jobsctl` is enough."""
        if cmd_name == "jobs":
            return self
        return super().get_command(ctx, "submit" if cmd_name == "launch" else cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobsctlError as error:
            _fail(str(error), error.exit_code)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except OSError as error:
            # It may be the output's own, into which Python would flush again on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):  # as after `| head`
                sys.exit(_BROKEN_PIPE)
            _fail(str(error), JobsctlError.exit_code)


def _fail(message: str, exit_code: int) -> NoReturn:
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {message}", err=True)
    sys.exit(exit_code)


@click.group(cls=_Root, modules=_MODULES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def root() -> None:
    """Run long jobs on cheap machines, and bring them back until they are done."""


@click.command(short_help="Print a shell's completion script.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script. In ~/.bashrc: eval "$(jobsctl completion bash)"."""
    from click.shell_completion import shell_complete

    shell_complete(root, {}, "jobsctl", "_JOBSCTL_COMPLETE", f"{shell}_source")
