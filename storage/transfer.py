"""Copies a SQLite store into PostgreSQL, in one transaction that commits only once verified."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from storage import postgres, schema, sqlite
from storage.postgres import PostgresTransaction, Row
from storage.transaction import StorageError

REPORT_EVERY = 100_000
TYPES = {"TEXT": "text", "INTEGER": "int8", "REAL": "float8"}


def copy(path: Path, url: str, report: Callable[[str], object]) -> int:
    """Returns the number of rows."""
    with _source(path) as source, postgres.migrated(url) as tx:
        tx.lock_store()
        sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        tables = [str(name) for (name,) in source.execute(sql) if name != "migrations"]
        # A store that was started but never used has its header and nothing else.
        if any(tx.execute(f"SELECT 1 FROM {t} LIMIT 1") for t in tables if t != "header"):
            raise StorageError(
                f"The store at {postgres.location(url)} is not empty. Nothing was changed."
            )
        tx.execute("DELETE FROM header")
        return sum(_copy_table(source, tx, table, report) for table in tables)


@contextmanager
def _source(path: Path) -> Iterator[apsw.Connection]:
    """Held alone: a service that went on writing to it would have its takeovers left behind."""
    if not path.exists():
        raise sqlite.missing(path)
    try:
        log_left = Path(f"{path}-wal").exists()
        with closing(sqlite.connect(path)) as source:
            source.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(log_left))
            source.execute("PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE").fetchall()
            schema.require_current(sqlite.version(source))
            yield source
    except apsw.BusyError:
        raise StorageError(f"{path} is in use. Stop Handoff, then copy it.") from None
    except apsw.Error as error:
        raise StorageError(f"Cannot read {path}: {error}. Nothing was copied.") from error


def _copy_table(
    source: apsw.Connection, tx: PostgresTransaction, table: str, report: Callable[[str], object]
) -> int:
    columns = {row[1]: TYPES[row[2]] for row in source.execute(f"PRAGMA table_info({table})")}
    named = f"{table} ({', '.join(columns)})"
    total: int = source.execute(f"SELECT count(*) FROM {table}").get

    with tx.cursor.copy(f"COPY {named} FROM STDIN (FORMAT BINARY)".encode()) as writer:
        writer.set_types(list(columns.values()))

        def written() -> Iterator[Row]:
            for done, row in enumerate(source.execute(f"SELECT * FROM {table}"), 1):
                writer.write_row(postgres.escaped(row))
                if done % REPORT_EVERY == 0:
                    report(f"{table}: {done} of {total} rows")
                yield row

        expected = _digest(written())

    with tx.cursor.copy(f"COPY {named} TO STDOUT (FORMAT BINARY)".encode()) as reader:
        reader.set_types(list(columns.values()))
        found = _digest(map(postgres.unescaped, reader.rows()))
    if found != expected:
        raise StorageError(f"The copy of {table} differs from its source. Nothing was copied.")

    if "id" in columns:
        tx.execute(f"SELECT setval(pg_get_serial_sequence(?, 'id'), max(id)) FROM {table}", table)
    tx.execute(f"ANALYZE {table}")
    report(f"{table}: {total} rows, verified")
    return total


def _digest(rows: Iterable[Row]) -> int:
    """Of every value of every row, in any order."""
    return sum(int.from_bytes(hashlib.sha256(repr(row).encode()).digest()) for row in rows)
