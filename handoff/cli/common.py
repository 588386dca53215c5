"""What the commands share: the store, and printing."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from handoff import settings, startup
from handoff.outputs import to_json
from handoff.service import Service
from handoff.usecases.access import WORKFLOW, Caller

CALLER = Caller("cli", WORKFLOW)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def service() -> Service:
    opened = startup.open_service(settings.load())
    click.get_current_context().call_on_close(opened.store.close)
    return opened


def print_json(value: object) -> None:
    click.echo(to_json(value))


def plain(value: object) -> str:
    """Customers choose their own names, and must not get to steer the terminal."""
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%SZ")
    text = "-" if value in (None, "") else " ".join(str(value).split())
    return "".join(char if char.isprintable() else "?" for char in text)


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    table = [list(heads), *[[plain(cell) for cell in row] for row in rows]]
    if len(table) == 1:
        click.echo(empty)
        return
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
