"""The options and parameter types that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from jobsctl.errors import InvalidInputError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


JOB_ID = click.IntRange(min=0)
JOB_ID.name = "job id"

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
node_option = click.option(
    "--node", type=click.IntRange(min=0), default=0, metavar="RANK", help="Which node. Default: 0."
)
tail_option = click.option(
    "--tail",
    type=click.IntRange(0, 2**31),
    callback=lambda ctx, param, lines: lines or None,  # as in SkyPilot, 0 means all
    metavar="N",
    help="Start with the last N lines.",
)


def parse_duration(text: str) -> float:
    """The parameter type for a duration such as `2h`, in seconds."""
    from jobsctl.spec.base.units import parse_seconds

    try:
        return parse_seconds(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def checkpoint_option(help: str) -> Decorator:
    return click.option("--checkpoint", type=click.IntRange(1, 2**40), metavar="N", help=help)


def output_option(*formats: str) -> Decorator:
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("-o", "--output", type=choice, help="The output format.")


def ignored_flag(*names: str) -> Decorator:
    """A hidden flag of SkyPilot's, accepted because it asks for what jobsctl does anyway."""
    return click.option(*names, is_flag=True, hidden=True, expose_value=False)


def unsupported_option(*names: str) -> Decorator:
    """A hidden option of SkyPilot's that jobsctl lacks, and rejects by name."""

    def refuse(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
        if value is not None:
            raise InvalidInputError(f"{names[-1]} is not supported.")

    return click.option(*names, hidden=True, expose_value=False, callback=refuse)


def option_group(*options: Decorator) -> Decorator:
    """Combine several option decorators into one."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add
