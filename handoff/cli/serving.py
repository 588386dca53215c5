"""`handoff serve`."""

import click

from handoff import server, settings


@click.command("serve")
def serve_command() -> None:
    """Run the service."""
    server.serve(settings.load())
