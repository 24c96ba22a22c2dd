"""`jobsctl completion`: prints a shell completion script."""

import click

from jobsctl.cli.root import root


@click.command(short_help="Print a shell's completion script.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    For bash, add this line to ~/.bashrc: eval "$(jobsctl completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(root, {}, "jobsctl", "_JOBSCTL_COMPLETE", f"{shell}_source")
