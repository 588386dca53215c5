"""The SQLite store: one connection per process, and `BEGIN IMMEDIATE` for every transaction.

Reads take the write lock too. A store that cannot record a takeover must not hand out
permission, and under WAL a plain read would succeed while every writer is locked out.

apsw brings its own SQLite, which has the fix for the WAL-reset bug (3.51.3), so workers and
the command line may write and checkpoint side by side.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import apsw

from storage import schema
from storage.records import Header
from storage.transaction import Clock, StorageError, Store, T, Transaction

LOCK_TIMEOUT = 2.0  # once for this process's turn, once for other processes
# The `application_id` in a file's header says what it is.
STORE, BACKUP = int.from_bytes(b"Hoff"), int.from_bytes(b"Hofb")


class SqliteTransaction(Transaction):
    def __init__(self, cursor: apsw.Cursor) -> None:
        super().__init__()
        self._execute = cursor.execute

    def execute(self, sql: str, *params: Any) -> list[tuple[Any, ...]]:
        return self._execute(sql, params).fetchall()


def connect(path: Path, flags: int = apsw.SQLITE_OPEN_READWRITE) -> apsw.Connection:
    """Never creates the file: an empty store would say that the bot owns everything."""
    connection = apsw.Connection(str(path), flags=flags, statementcachesize=256)
    connection.set_busy_handler(_Patience())
    # Without this, a statement with a bound LIMIT is compiled again on every run.
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    connection.execute("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON").fetchall()
    return connection


class _Patience:
    """SQLite's own handler backs off to 100 ms, and so starves whoever has waited longest."""

    def __call__(self, tries: int) -> bool:
        if tries == 0:
            self._deadline = time.monotonic() + LOCK_TIMEOUT
        time.sleep(0.0002 if tries < 200 else 0.002)
        return time.monotonic() < self._deadline


def version(connection: apsw.Connection, *, or_backup: bool = False) -> int:
    """Refuses another program's database, and a store from a newer release."""
    path, kind = connection.filename, connection.pragma("application_id")
    if kind not in (STORE, BACKUP):
        raise StorageError(f"{path} is not a Handoff store. Nothing was changed.")
    if kind == BACKUP and not or_backup:  # served as it is, it would honour spent tickets
        raise StorageError(f"{path} is a backup. Run `handoff restore {path}` first.")
    return schema.version(SqliteTransaction(connection.cursor()))


def missing(path: Path) -> StorageError:
    return StorageError(
        f"There is no store at {path}. `handoff serve` creates it; HANDOFF_DATA_DIR says where."
    )


def has_conversations(path: Path) -> bool:
    with suppress(apsw.Error), closing(connect(path, apsw.SQLITE_OPEN_READONLY)) as connection:
        return bool(connection.execute("SELECT 1 FROM conversations LIMIT 1").fetchall())
    return False


def prepare(path: Path) -> None:
    """Create or upgrade the store. Runs before any worker starts."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        with closing(connect(path)) as connection:
            tx = SqliteTransaction(connection.cursor())
            tx.execute("BEGIN IMMEDIATE")
            if tx.execute("SELECT 1 FROM sqlite_schema"):
                version(connection)
            else:
                connection.pragma("application_id", STORE)
            schema.migrate(tx)
            tx.execute("COMMIT; PRAGMA journal_mode = WAL")
    except (apsw.Error, OSError) as error:
        raise StorageError(f"Cannot open the store at {path}: {error}") from error


class SqliteStore(Store):
    def __init__(
        self, path: Path, clock: Clock = time.time, steady: Clock = time.monotonic, inode: int = 0
    ):
        """With an `inode`, no other file at that path is used."""
        self.path = path
        self.location = str(path)
        self._clock, self._steady = clock, steady
        self._turn = threading.Lock()
        self._cursor: apsw.Cursor | None = None  # opened on first use, so never before a fork
        self._inode = inode
        self._failed = False
        self._committed_at = 0.0

    def run(self, work: Callable[[Transaction], T]) -> T:
        while not self._turn.acquire(timeout=LOCK_TIMEOUT):
            # A queue that moves is only a burst, and Chatwoot never repeats a refused webhook.
            if time.monotonic() - self._committed_at > LOCK_TIMEOUT:
                raise StorageError("The store is locked.")
        try:
            return self._run(work)
        except (apsw.Error, OSError) as error:
            self._failed = True
            raise StorageError(f"The store cannot be used: {error}") from error
        finally:
            self._turn.release()

    def _run(self, work: Callable[[Transaction], T]) -> T:
        cursor = self._open()
        tx = SqliteTransaction(cursor)
        try:
            tx.header = Header(*tx.execute("BEGIN IMMEDIATE; SELECT * FROM header")[0])
            tx.now, tx.steady = self._clock(), self._steady()
            if self._failed:
                self._prove_writable(tx)
            result = work(tx)
            tx.write_counts()
            cursor.execute("COMMIT")
        except BaseException:
            with suppress(apsw.Error):  # some errors have rolled back already
                cursor.execute("ROLLBACK")
            raise
        self._failed, self._committed_at = False, time.monotonic()
        return result

    @staticmethod
    def _prove_writable(tx: Transaction) -> None:
        """A full disk still serves reads, and may take a small write after refusing a takeover."""
        tx.execute("INSERT INTO marks VALUES (hex(randomblob(65536)), -1)")
        tx.execute("DELETE FROM marks WHERE value = -1")

    def _open(self) -> apsw.Cursor:
        # SQLite goes on using a deleted file, and all that it acknowledged would be lost.
        try:
            inode = os.stat(self.location).st_ino
        except FileNotFoundError:
            raise missing(self.path) from None
        if self._inode not in (0, inode):
            raise StorageError("The store's file was replaced. Restart Handoff.")
        if self._cursor is None:
            cursor = connect(self.path).cursor()
            schema.require_current(version(cursor.connection))
            self._cursor, self._inode = cursor, inode
        return self._cursor

    def scrub(self) -> None:
        with self._turn, suppress(apsw.BusyError):  # the log is overwritten in time anyway
            self._open().connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def close(self) -> None:
        with self._turn:
            if self._cursor:
                self._cursor.connection.close()
                self._cursor, self._inode = None, 0
