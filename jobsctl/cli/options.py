"""The options and types that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from jobsctl.errors import InvalidInputError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from jobsctl.spec.base.units import parse_seconds

        try:
            return parse_seconds(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()
JOB_ID = click.IntRange(min=0)
JOB_ID.name = "job id"

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
node_option = click.option(
    "--node", type=click.IntRange(min=0), default=0, metavar="RANK", help="Default: 0."
)
tail_option = click.option(
    "--tail",
    type=click.IntRange(0, 2**31),
    callback=lambda ctx, param, lines: lines or None,  # as in SkyPilot, 0 means all
    metavar="N",
    help="Begin with the last N lines.",
)


def output_option(*formats: str) -> Decorator:
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("-o", "--output", type=choice, help="How to print the result.")


def always_so(*names: str) -> Decorator:
    """A flag of SkyPilot's that asks for what jobsctl does anyway."""
    return click.option(*names, is_flag=True, hidden=True, expose_value=False)


def unsupported(*names: str) -> Decorator:
    """An option of SkyPilot's that jobsctl lacks."""

    def refuse(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
        if value is not None:
            raise InvalidInputError(f"{names[-1]} is not supported.")

    return click.option(*names, hidden=True, expose_value=False, callback=refuse)


def together(*options: Decorator) -> Decorator:
    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add
