"""`jobsctl validate` and `jobsctl schema`, which need no controller."""

import sys
from pathlib import Path

import click

from jobsctl.cli import display
from jobsctl.cli.options import output_option
from jobsctl.errors import InvalidInputError


@click.command(short_help="Check the form of job files.")
@click.argument("files", nargs=-1, required=True, type=click.Path(), metavar="FILE...")
@output_option("text", "json")
def validate(files: tuple[str, ...], output: str | None) -> None:
    """Check the form of job files, and of the config. Exits 0 or 2."""
    from jobsctl.capability import remarks
    from jobsctl.cli.log_handler import print_warnings_as_notes
    from jobsctl.home import Home
    from jobsctl.spec import Layers, read_job

    print_warnings_as_notes()
    results = []
    for file in files:
        errors: list[str] = []
        notes: list[str] = []
        try:
            spec = read_job(Path(file))
            notes += remarks(Layers.read(Home().path).apply(spec, notes.append))
        except InvalidInputError as error:
            errors = str(error).splitlines()
        results.append({"file": file, "valid": not errors, "errors": errors, "remarks": notes})
        if output != "json":
            for line in errors:
                display.say(line)
            if not errors:
                click.echo(f"{click.format_filename(file)}: {click.style('ok', fg='green')}")
            for note in notes:
                display.remark(note)
    if output == "json":
        display.print_json(results)
    if not all(result["valid"] for result in results):
        sys.exit(InvalidInputError.exit_code)


@click.command()
def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    from jobsctl.spec import json_schema

    display.print_json(json_schema())
