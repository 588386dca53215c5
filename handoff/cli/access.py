"""Commands for keys and grants."""

import click

from handoff.cli.common import as_json, plain, print_json, print_table, service
from handoff.outputs import moment
from handoff.usecases import access


@click.group("key")
def key_command() -> None:
    """Add, list and remove keys."""


@key_command.command("add")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(access.ROLES, case_sensitive=False))
@as_json
def add(name: str, role: str, as_json: bool) -> None:
    """Print a new key. Only its hash is stored."""
    key = service().run(access.add_key, name, role)
    if as_json:
        print_json({"name": name.strip(), "role": role, "key": key})
    else:
        click.echo(key)
        click.echo("Keep it now: it cannot be shown again.", err=True)


@key_command.command("list")
@as_json
def list_keys(as_json: bool) -> None:
    """List the keys that were added."""
    rows = [(key.name, key.role, moment(key.created_at)) for key in service().run(access.keys)]
    if as_json:
        print_json(
            {"items": [dict(zip(("name", "role", "created_at"), row, strict=True)) for row in rows]}
        )
    else:
        print_table(("NAME", "ROLE", "ADDED"), rows, "No key has been added.")


@key_command.command("remove")
@click.argument("name")
def remove(name: str) -> None:
    """Make a key stop working, at once."""
    service().run(access.remove_key, name)
    click.echo(f"Removed {plain(name)}.")


@click.command("grant")
@click.argument("actor", required=False)
@click.argument("action", required=False)
@as_json
def grant_command(actor: str | None, action: str | None, as_json: bool) -> None:
    """Let `bot` or an owner take an action, such as refund. With neither, list the grants."""
    handoff = service()
    if actor is not None:
        handoff.run(access.grant, actor, action or "")
    rows = handoff.run(access.grants)
    if as_json:
        print_json({"items": [{"actor": who, "action": what} for who, what in rows]})
    else:
        print_table(("ACTOR", "ACTION"), rows, "Nothing is granted.")


@click.command("revoke")
@click.argument("actor")
@click.argument("action")
def revoke_command(actor: str, action: str) -> None:
    """Take a grant back."""
    service().run(access.revoke, actor, action)
    click.echo(f"{plain(actor)} may no longer {plain(action)}.")
