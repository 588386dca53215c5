"""What a store and its transactions offer, whatever the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from msgspec.structs import astuple, replace

from storage.records import Header, Record

T = TypeVar("T")
R = TypeVar("R", bound=Record)

Clock = Callable[[], float]

DAY = 86400
ALL_TIME = 0  # the `day` of a counter's running total


class StorageError(Exception):
    """The store cannot be used just now. Callers must read this as "no"."""


class Transaction(ABC):
    header: Header
    now: float  # read after the lock was taken, so a wait for it cannot outlast a lease
    steady: float
    slot = 0

    def __init__(self) -> None:
        self._counts: dict[tuple[int, str], float] = {}

    @abstractmethod
    def execute(self, sql: str, *params: object) -> list[tuple[Any, ...]]: ...

    def define(self, script: str) -> None:
        """Run schema statements, which are written in SQLite's dialect."""
        self.execute(script)

    def lock(self, name: str) -> bool:
        """Hold `name` until the end. True if earlier reads may have gone stale meanwhile."""
        return False

    def lock_store(self) -> None:  # noqa: B027
        """Wait for every other transaction and keep new ones out, for as long as this one takes."""

    def select(self, kind: type[R], clause: str = "", *params: object) -> list[R]:
        return [kind(*row) for row in self.execute(f"SELECT * FROM {kind.table} {clause}", *params)]

    def first(self, kind: type[R], clause: str, *params: object) -> R | None:
        rows = self.select(kind, f"{clause} LIMIT 1", *params)
        return rows[0] if rows else None

    def insert(self, record: R) -> R:
        rows = self.execute(_insert_sql(type(record)), *astuple(record)[:-1])
        return replace(record, id=rows[0][0])

    def update(self, old: R, new: R) -> R:
        """Write only the columns that differ, which spares the other columns' indexes."""
        if old != new:
            before, after = astuple(old), astuple(new)
            changed = tuple([i for i, value in enumerate(after) if value != before[i]])
            self.execute(_update_sql(type(old), changed), *[after[i] for i in changed], before[-1])
        return new

    def count(self, name: str, amount: float = 1, *, daily: bool = False) -> None:
        for day in (ALL_TIME, int(self.now // DAY)) if daily else (ALL_TIME,):
            self._counts[day, name] = self._counts.get((day, name), 0) + amount

    def write_counts(self) -> None:
        """Last, and in a fixed order, so that two transactions never deadlock on counters."""
        if counts := sorted(item for item in self._counts.items() if item[1]):
            self.execute(
                f"INSERT INTO counters VALUES {', '.join(['(?, ?, ?, ?)'] * len(counts))} "
                "ON CONFLICT (day, name, slot) "
                "DO UPDATE SET value = counters.value + excluded.value",
                *[value for key, amount in counts for value in (*key, self.slot, amount)],
            )


class Store(ABC):
    location: str  # for people; never holds a password

    @abstractmethod
    def run(self, work: Callable[[Transaction], T]) -> T:
        """Commit all that `work` does, or none of it if it raises.

        `work` may be run again, so it must touch nothing but the transaction.
        """

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def scrub(self) -> None:
        """Drop the copies of erased text that the engine's own log still holds."""


def placeholders(values: Sequence[Any]) -> str:
    return ", ".join("?" * len(values))


@cache
def _insert_sql(kind: type[Record]) -> str:
    columns = list(kind.__struct_fields__[:-1])
    return (
        f"INSERT INTO {kind.table} ({', '.join(columns)}) "
        f"VALUES ({placeholders(columns)}) RETURNING id"
    )


@cache
def _update_sql(kind: type[Record], changed: tuple[int, ...]) -> str:
    columns = ", ".join(f"{kind.__struct_fields__[i]} = ?" for i in changed)
    return f"UPDATE {kind.table} SET {columns} WHERE id = ?"
