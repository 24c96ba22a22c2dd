"""`jobsctl validate`, `schema` and `completion`: the commands that need no controller."""

import sys
from pathlib import Path

import click

from jobsctl.cli import display
from jobsctl.cli.options import output_option
from jobsctl.cli.root import root
from jobsctl.errors import InvalidInputError


@click.command(short_help="Check job files for errors.")
@click.argument("files", nargs=-1, required=True, type=click.Path(), metavar="FILE...")
@output_option("text", "json")
def validate(files: tuple[str, ...], output: str | None) -> None:
    """Check job files and the config for errors. The exit code is 2 if there are any."""
    from jobsctl.capability import job_warnings
    from jobsctl.home import Home
    from jobsctl.spec import Layers, read_job

    display.print_warnings_as_notes()
    results = []
    for file in files:
        errors: list[str] = []
        warnings: list[str] = []
        try:
            spec = read_job(Path(file))
            warnings += job_warnings(Layers.read(Home().path).apply(spec, warnings.append))
        except InvalidInputError as error:
            errors = str(error).splitlines()
        results.append({"file": file, "valid": not errors, "errors": errors, "remarks": warnings})
        if output != "json":
            for line in errors:
                display.echo(line)
            if not errors:
                click.echo(f"{click.format_filename(file)}: {click.style('ok', fg='green')}")
            for warning in warnings:
                display.warn(warning)
    if output == "json":
        display.print_json(results)
    if not all(result["valid"] for result in results):
        sys.exit(InvalidInputError.exit_code)


@click.command()
def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    from jobsctl.spec import json_schema

    display.print_json(json_schema())


@click.command(short_help="Print a shell's completion script.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    For bash, add this line to ~/.bashrc: eval "$(jobsctl completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(root, {}, "jobsctl", "_JOBSCTL_COMPLETE", f"{shell}_source")
