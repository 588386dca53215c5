"""Named numbers: marks, which are set, and counters, which add up."""

from storage.transaction import ALL_TIME, Transaction


def get(tx: Transaction, name: str) -> float | None:
    rows = tx.execute("SELECT value FROM marks WHERE name = ?", name)
    return rows[0][0] if rows else None


def put(tx: Transaction, name: str, value: float) -> None:
    sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.execute(sql, name, value)


def note_first(tx: Transaction, name: str) -> bool:
    """Record when something was first seen. True if that is now."""
    sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING name"
    return bool(tx.execute(sql, name, tx.now))


def totals(tx: Transaction) -> dict[str, float]:
    sql = "SELECT name, sum(value) FROM counters WHERE day = ? GROUP BY name"
    return dict(tx.execute(sql, ALL_TIME))


def daily(tx: Transaction, first_day: int) -> list[tuple[int, str, float]]:
    sql = "SELECT day, name, sum(value) FROM counters WHERE day >= ? GROUP BY day, name"
    return tx.execute(sql, first_day)
