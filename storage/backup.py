"""Copies of the SQLite store. Each is a private draft, and takes its name only when whole."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Generic, NamedTuple

import apsw

from storage import fence, sqlite
from storage.transaction import StorageError, Store, T

COMPANIONS = ("-wal", "-shm", "-journal")
NOT_A_STORE = (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, StorageError)


class Restored(NamedTuple, Generic[T]):
    fenced: T
    kept: Path | None  # what was there before
    new_file: bool  # so a running service must be restarted


def back_up(live: Path, target: Path) -> None:
    with _failing_as(f"Cannot back up to {target}"):
        if not live.exists():
            raise sqlite.missing(live)
        if target.resolve() in _files(live.resolve()) or not _replaceable(target):
            raise StorageError(
                f"{target} is the live store, or a file other than a backup. Choose another name."
            )
        with _draft(target) as draft:
            _copy(live, draft, sqlite.BACKUP)
            _check(draft, live)
            _publish(draft, target)


def restore(source: Path, live: Path, fence_it: Callable[[Store, int], T]) -> Restored[T]:
    """`fence_it` gets the draft, before anything can read it, and the live highest epoch."""
    with _failing_as(f"Cannot restore {source}"):
        live.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _draft(live) as draft:
            _copy(source, draft, sqlite.STORE)
            _check(draft, source)
            sqlite.prepare(draft)
            issued = _highest_epoch(live)
            with closing(sqlite.SqliteStore(draft)) as store:
                fenced = fence_it(store, issued or 0)
            kept = _unused_name(live)
            if issued is None:
                return Restored(fenced, _swap(draft, live, kept), True)
            _overwrite(draft, live, kept)
            return Restored(fenced, kept, False)


def _overwrite(draft: Path, live: Path, kept: Path) -> None:
    """One transaction on the live file, so a running service sees the old store or the new."""
    with closing(sqlite.connect(draft)) as new, closing(sqlite.connect(live)) as old:
        old.pragma("journal_mode", "WAL")  # it may be a backup that was copied into place
        with _draft(kept) as last, old.backup("main", new, "main") as copying:
            copying.step(0)  # takes the write lock, so that no commit falls between the two copies
            _copy(live, last, sqlite.BACKUP)
            _publish(last, kept)
            copying.step()


def _swap(draft: Path, live: Path, kept: Path) -> Path | None:
    """For a live file that is gone or unreadable. Its log must not be replayed into the new one."""
    found = live.exists()
    if found:
        kept.hardlink_to(live)  # not moved: with no file there, a start would make an empty store
    for old, new in zip(_files(live)[1:], _files(kept)[1:], strict=True):
        if old.exists():
            old.rename(new)
    _publish(draft, live)
    return kept if found else None


def _highest_epoch(live: Path) -> int | None:
    """None if there is no store that this release can read."""
    if not live.exists():
        return None
    try:
        with closing(sqlite.connect(live)) as connection:
            sqlite.version(connection, or_backup=True)
            return fence.highest_epoch(sqlite.SqliteTransaction(connection.cursor()))
    except NOT_A_STORE:
        return None


def _copy(source: Path, draft: Path, kind: int) -> None:
    """From one snapshot, which holds up no writer."""
    with closing(_reader(source)) as old, closing(sqlite.connect(draft)) as new:
        sqlite.version(old, or_backup=True)
        with new.backup("main", old, "main") as copying:
            copying.step()
        new.pragma("journal_mode", "DELETE")  # one file, which opens on read-only media too
        new.pragma("application_id", kind)


def _check(draft: Path, source: Path) -> None:
    with closing(_reader(draft)) as connection:
        if connection.pragma("integrity_check", 1) != "ok":
            raise StorageError(f"{source} is damaged. Nothing was changed.")


def _replaceable(target: Path) -> bool:
    if not target.exists() or (target.is_file() and not target.stat().st_size):
        return True
    try:
        with closing(_reader(target)) as connection:
            return bool(connection.pragma("application_id") == sqlite.BACKUP)
    except apsw.Error:
        return False


def _reader(path: Path) -> apsw.Connection:
    return sqlite.connect(path, apsw.SQLITE_OPEN_READONLY)


def _files(path: Path) -> list[Path]:
    return [Path(f"{path}{suffix}") for suffix in ("", *COMPANIONS)]


def _unused_name(live: Path) -> Path:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    names = (live.with_name(f"replaced-{stamp}-{n}.db") for n in count(1))
    return next(name for name in names if not any(file.exists() for file in _files(name)))


@contextmanager
def _draft(beside: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".handoff-draft-", dir=beside.parent) as folder:
        draft = Path(folder, beside.name)
        draft.touch(mode=0o600)
        yield draft


def _publish(draft: Path, target: Path) -> None:
    """SQLite has synced the contents. The new name is durable once its folder is synced too."""
    draft.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except (apsw.Error, OSError) as error:
        raise StorageError(f"{what}: {getattr(error, 'strerror', None) or error}.") from error
