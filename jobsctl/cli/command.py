"""How a command is found and run, and how it asks."""

import functools
import gc
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import click

from jobsctl.errors import InvalidInputError, NoSuchJobError
from jobsctl.status import Status

if TYPE_CHECKING:
    from jobsctl.client.client import Client

T = TypeVar("T")


class Group(click.Group):
    """Lists its commands in order. `modules` has those that are imported only when needed."""

    def __init__(self, *, modules: Mapping[str, str] = {}, **options: Any) -> None:
        super().__init__(**options)
        self._modules = modules

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            # For a name that is unknown, click picks a suggestion from all of them.
            for name in [cmd_name] if cmd_name in self._modules else self._modules:
                self.add_command(getattr(import_module(f"jobsctl.cli.{self._modules[name]}"), name))
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in self.commands if name not in self._modules] + [*self._modules]


@contextmanager
def interruptible() -> Iterator[None]:
    """In here Ctrl-C raises KeyboardInterrupt."""
    if (previous := signal.getsignal(signal.SIGINT)) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def run_async(work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any, **options: Any) -> T:
    """Ctrl-C cancels it, and the client's warnings are printed as notes."""
    import asyncio

    from jobsctl.cli.log_handler import print_warnings_as_notes

    print_warnings_as_notes()
    with asyncio.Runner() as runner, interruptible():
        return runner.run(work(*arguments, **options))


def with_client(command: Callable[..., Awaitable[Status | None]]) -> Callable[..., None]:
    """Run an async command with a client. A status that it returns sets the exit code."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        gc.set_threshold(100_000)  # a command is short, and listing files makes many objects
        from jobsctl.client.client import connect

        async def connected() -> Status | None:
            async with connect() as client:
                return await command(client, **options)

        if status := run_async(connected):
            sys.exit(status.exit_code)

    return run


def confirm(question: str, why: str, default: bool) -> None:
    """Ask, or without a terminal refuse, as nobody has agreed."""
    if not sys.stdin.isatty():
        raise InvalidInputError(f"{why} There is no terminal to ask on: pass -y to agree.")
    if not agrees(question, default):
        raise click.Abort


def agrees(question: str, default: bool) -> bool:
    # asyncio would only note a Ctrl-C, and leave the question standing for Enter to answer.
    with interruptible():
        return click.confirm(question, default=default, err=True)


async def latest_job(client: "Client", name: str | None, user: str | None = None) -> int:
    if jobs := await client.jobs(name=name, user=user, limit=1):
        return jobs[0].id
    whose = f"{user} has" if user else "There is"
    raise NoSuchJobError(f"{whose} no job named {name}." if name else "There are no jobs yet.")
