"""Commands on the store as a whole: backup, restore, fence and copy."""

from pathlib import Path

import click

from handoff import settings
from handoff.cli.common import service
from handoff.errors import BadSetting
from handoff.service import Service
from handoff.usecases import recovery
from storage import backup

yes = click.option("--yes", "-y", is_flag=True, help="Do not ask, for scripts.")


def _sqlite_settings(instead: str) -> settings.Settings:
    loaded = settings.load()
    if loaded.database_url:
        raise BadSetting(f"HANDOFF_DATABASE_URL is set, and this command is for SQLite. {instead}")
    return loaded


def _print_fenced(fenced: recovery.Fenced) -> None:
    click.echo("No earlier ticket or epoch can send.")
    click.echo(f"  epoch       {fenced.epoch}")
    click.echo(f"  uncertain   {fenced.uncertain} send(s) that were in flight")
    click.echo(f"  unanswered  {fenced.unanswered} message(s) that the bot will not be given")


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup_command(file: Path) -> None:
    """Write a copy of the store to FILE. The service may be running."""
    backup.back_up(_sqlite_settings("Use pg_dump.").database, file)
    click.echo(f"Backed up to {file}.")


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@yes
def restore_command(file: Path, yes: bool) -> None:
    """Replace the store with a backup, and void every ticket. The service may be running."""
    loaded = _sqlite_settings("Use pg_restore, then `handoff fence`.")
    if not yes:
        click.confirm(
            f"Replace {loaded.database} with {file}? Every takeover since that backup is undone",
            abort=True,
        )
    restored = backup.restore(
        file, loaded.database, lambda draft, top: Service(loaded, draft).run(recovery.fence, top)
    )
    click.echo(f"Restored {file}.")
    _print_fenced(restored.fenced)
    if restored.kept:
        click.echo(f"The store that was there is now {restored.kept}. Delete it when you are sure.")
    if restored.new_file:
        click.echo("If Handoff is running, restart it.")


@click.command("fence")
@yes
def fence_command(yes: bool) -> None:
    """Void every ticket and epoch. Run it after pg_restore, or a failover that lost commits."""
    handoff = service()
    if not yes:
        click.confirm(
            f"Void every ticket of {handoff.store.location}? Replies being written are refused",
            abort=True,
        )
    _print_fenced(handoff.run(recovery.fence))


@click.command("copy")
def copy_command() -> None:
    """Copy the SQLite store into the empty PostgreSQL database at HANDOFF_DATABASE_URL.

    Stop the service first. The store is the one in HANDOFF_DATA_DIR, and stays as it is.
    """
    loaded = settings.load()
    if not loaded.database_url:
        raise BadSetting("Set HANDOFF_DATABASE_URL to the PostgreSQL database to copy into.")
    from storage import postgres, transfer

    source = loaded.database
    rows = transfer.copy(source, loaded.database_url, lambda line: click.echo(line, err=True))
    click.echo(f"Copied and verified {rows} rows in {postgres.location(loaded.database_url)}.")
    click.echo(f"{source} is unchanged. Do not serve from it again.")
    if not loaded.api_key and loaded.key_file.exists():
        click.echo(f"Set HANDOFF_API_KEY on every replica to the key in {loaded.key_file}.")
