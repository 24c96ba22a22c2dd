"""`jobsctl token`: creates, lists and revokes the tokens of a team's controller."""

import click

import jobsctl
from jobsctl.cli import display
from jobsctl.cli.command import with_client
from jobsctl.cli.options import output_option, parse_duration


@click.group()
def token() -> None:
    """Manage the tokens that give access to a team's controller."""


@token.command()
@click.argument("user")
@click.option(
    "--role",
    type=click.Choice(["viewer", "user", "admin"]),
    default="user",
    help="A viewer reads, a user manages their own jobs, an admin everything. Default: user.",
)
@click.option("--expires", type=parse_duration, metavar="DURATION", help="Its lifetime, as in 90d.")
@with_client
async def create(client: "jobsctl.Client", user: str, role: str, expires: float | None) -> None:
    """Create a token for USER, and print it.

    Only its hash is stored, so it cannot be shown again. Without --expires, it never expires.
    """
    body = {"user": user, "role": role, "seconds": expires}
    click.echo((await client.api.call("POST", "/v1/tokens", json=body))["token"])
    info = await client.api.call("GET", "/v1/controller")
    endpoint = client.api.endpoint or "https://HOST:PORT"
    pin = f" --fingerprint {info['fingerprint']}" if info["fingerprint"] else ""
    display.hint(f"{user} can now log in with `jobsctl login {endpoint}{pin}`.")


@token.command("list")
@output_option("table", "json")
@with_client
async def list_tokens(client: "jobsctl.Client", output: str | None) -> None:
    """List the valid tokens."""
    tokens = await client.api.call("GET", "/v1/tokens")
    if output == "json":
        display.print_json(tokens)
        return
    rows = []
    for each in tokens:
        created = display.timestamp(each["created_at"])
        expires = each["expires_at"] and display.timestamp(each["expires_at"])
        rows.append((each["id"], each["user"], each["role"], created, expires))
    click.echo(display.table(("ID", "USER", "ROLE", "CREATED", "EXPIRES"), rows))


@token.command()
@click.argument("token_id", type=click.IntRange(0, 10**17), metavar="ID")
@with_client
async def revoke(client: "jobsctl.Client", token_id: int) -> None:
    """Revoke a token. This closes its streams and dashboards. Its user's jobs keep running."""
    await client.api.call("DELETE", f"/v1/tokens/{token_id}")
    display.echo(f"Token {token_id} is revoked.")
