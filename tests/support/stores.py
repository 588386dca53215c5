"""The store that a test gets: SQLite, or PostgreSQL if HANDOFF_TEST_POSTGRES is its URL."""

import os
import secrets
from pathlib import Path

import psycopg

from storage import postgres, sqlite

POSTGRES = os.environ.get("HANDOFF_TEST_POSTGRES")


class Clock:
    """Starts half-way through a second, so that whole-second timestamps are really coarser."""

    def __init__(self):
        self.now = 1_800_000_000.5
        self.steady = 1000.0

    def advance(self, seconds):
        self.now += seconds
        self.steady += seconds

    def set_by(self, seconds):
        """Somebody sets the wall clock; no time passes."""
        self.now += seconds


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_schema(url):
    """The URL of an empty schema in that database. It is quicker to make than a database."""
    name = f"handoff_{secrets.token_hex(6)}"
    sql(url, f"CREATE SCHEMA {name}")
    return f"{url}?options=-csearch_path%3D{name}"


def store_settings(directory):
    """Settings, without their prefix, that name one store per directory on either engine."""
    if not POSTGRES:
        return {"DATA_DIR": directory}
    note = Path(directory, "database-url")
    if not note.exists():
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(new_schema(POSTGRES))
    return {"DATA_DIR": directory, "DATABASE_URL": note.read_text()}


def open_store(settings, clock):
    """The store that the settings name, created if it is not there."""
    clocks = (lambda: clock.now, lambda: clock.steady)
    if url := settings.database_url or store_settings(settings.data_dir).get("DATABASE_URL"):
        postgres.prepare(url)
        return postgres.PostgresStore(url, *clocks)
    sqlite.prepare(settings.database)
    return sqlite.SqliteStore(settings.database, *clocks)
