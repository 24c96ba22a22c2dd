"""`jobsctl controller backup` and `restore`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobsctl.cli import display
from jobsctl.cli.command import interruptible, with_client
from jobsctl.cli.controller import holding
from jobsctl.errors import InvalidInputError

if TYPE_CHECKING:
    from jobsctl.client.client import Client


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_client
async def backup(client: "Client", file: Path) -> None:
    """Write its state to a new .tar.gz file, while it runs."""
    from jobsctl.home import private_file

    if file.exists():
        raise InvalidInputError(f"{file} exists already.")
    with private_file(file) as archive:
        await client.api.download("/v1/backup", archive)
    display.say(f"Wrote {file} ({display.size(file.stat().st_size)}).")
    display.hint("Keep it private: it holds the key to the jobs' secrets and machines.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Fill a new home from a backup. The old controller must be gone."""
    from jobsctl.deploy.backup import restore_backup
    from jobsctl.home import Home

    with interruptible(), holding(home := Home()):
        restore_backup(home, file)
    display.say(f"Restored into {home.path}. A controller that starts there adopts the machines.")
