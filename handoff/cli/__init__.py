"""The `handoff` command. It works on the store directly, through the API's own use cases."""

import importlib
from typing import Any

import click

from handoff.errors import BadSetting, Failure
from storage.transaction import StorageError

# Loaded on demand, so that `serve` leaves gunicorn's master small.
COMMANDS = {
    "serve": "serving",
    "demo": "demo",
    "doctor": "doctor",
    "status": "conversations",
    "list": "conversations",
    "lock": "conversations",
    "release": "conversations",
    "history": "conversations",
    "key": "access",
    "grant": "access",
    "revoke": "access",
    "forget": "conversations",
    "backup": "stores",
    "restore": "stores",
    "fence": "stores",
    "copy": "stores",
}


class _Failed(click.ClickException):
    exit_code = 2  # 1 is a refusal


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"handoff.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadSetting, Failure, StorageError) as error:
            raise _Failed(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="handoff")
def main() -> None:
    """Decides whether the bot or a person owns a customer conversation.

    Settings come from HANDOFF_* environment variables. Give every command the same ones.
    """
