"""`jobsctl check` and `jobsctl offers`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobsctl.cli import display
from jobsctl.cli.command import agrees, with_client
from jobsctl.cli.options import output_option, yes_option

if TYPE_CHECKING:
    from jobsctl.client.client import Client
    from jobsctl.home import Home


@click.command(short_help="Enable the providers that work, and say what the rest lack.")
@click.argument("clouds", nargs=-1, metavar="[CLOUD]...")
@yes_option
@output_option("text", "json")
@with_client
async def check(client: "Client", clouds: tuple[str, ...], yes: bool, output: str | None) -> None:
    """Enable the providers that work, and say what the rest lack.

    The first time, it offers to import ~/.sky/config.yaml.
    """
    from jobsctl.spec import read_config
    from jobsctl.spec.config.installation import remarks_on_home

    _offer_import(client.api.home, yes)
    for remark in remarks_on_home(read_config(client.api.home.config)):
        display.remark(remark)
    names = ["kubernetes" if cloud.lower() == "k8s" else cloud.lower() for cloud in clouds]
    findings = await client.check(names)
    if output == "json":
        display.print_json(findings)
        return
    for cloud, found in findings.items():
        works = any(finding.works for finding in found)
        verdict = ("available" if cloud == "local" else "enabled") if works else "disabled"
        click.echo(f"{click.style(cloud, bold=True)}: {verdict}")
        for finding in found:
            mark = click.style("✓", fg="green") if finding.works else click.style("✗", fg="red")
            click.echo(f"  {mark} {display.plain(finding.message)}")


@click.command(short_help="Compare the prices of a GPU.")
@click.argument("gpu", required=False)
@click.option("--infra", metavar="CLOUD[/REGION[/ZONE]]", help="Default: the enabled clouds.")
@click.option("--cpus", help="As in 4 or 4+.")
@click.option("--memory", help="As in 16 or 16+.")
@click.option("--use-spot/--no-use-spot", default=None, help="Default: both.")
@output_option("table", "json")
@with_client
async def offers(
    client: "Client",
    gpu: str | None,
    use_spot: bool | None,
    output: str | None,
    **resources: object,
) -> None:
    """List the best offers for a GPU, as in H100:8, cheapest first."""
    found = await client.offers(gpus=gpu, use_spot=use_spot, **resources)
    if output == "json":
        display.print_json(found)
    else:
        click.echo(display.offers_table(found))


def _offer_import(home: "Home", yes: bool) -> None:
    source = Path("~/.sky/config.yaml").expanduser()
    if home.config.exists() or not source.is_file():
        return
    if not yes and not sys.stdin.isatty():
        display.hint(f"Run `jobsctl check -y` to import your settings from {source}.")
        return
    if yes or agrees(f"Import your settings from {source}?", default=True):
        from jobsctl.capability import is_honoured
        from jobsctl.spec import import_sky_config

        text, left_out = import_sky_config(source, lambda key: is_honoured(f"config.{key}"))
        home.create()
        home.config.write_text(text, encoding="utf-8")
        display.say(f"Wrote {home.config}.")
        if left_out:
            display.remark(f"left out, as jobsctl does not act on them: {', '.join(left_out)}")
