"""Queries on everything that falls due."""

from msgspec.structs import replace

from storage.transaction import Transaction


def due(tx: Transaction, limit: int) -> list[str]:
    """The conversations in which a deadline has passed."""
    queries = [
        "name FROM conversations WHERE due_at <= ? ORDER BY due_at",
        "conversation FROM intents WHERE state = 'sending' AND lease_until <= ?",
        "conversation FROM messages WHERE due_at <= ? AND answered_by IS NULL ORDER BY due_at",
    ]
    rows = [row for sql in queries for row in tx.execute(f"SELECT {sql} LIMIT ?", tx.now, limit)]
    return list(dict.fromkeys(name for (name,) in rows))


def mark_swept(tx: Transaction) -> None:
    tx.execute("UPDATE header SET swept_at = ?, swept_steady = ?", tx.now, tx.steady)


def shift(tx: Transaction, step: float) -> None:
    """Move every deadline by the amount that the clock was set, once."""
    tx.lock_store()
    tx.header = tx.update(tx.header, replace(tx.header, swept_at=tx.header.swept_at + step))
    for table, columns, where in [
        ("conversations", "expires_at warn_at remind_at due_at", "due_at IS NOT NULL"),
        ("intents", "lease_until", "state = 'sending'"),
        ("messages", "due_at", "due_at IS NOT NULL AND answered_by IS NULL"),
        ("deliveries", "due_at", "state = 'pending'"),
    ]:
        moves = [f"{column} = {column} + ?" for column in columns.split()]
        tx.execute(f"UPDATE {table} SET {', '.join(moves)} WHERE {where}", *[step] * len(moves))
    if step < 0:
        # A release dated in the future would make every new reply look late.
        past = ("acted_at", "released_at", "returned_at", "customer_at", "labels_at", "heard_at")
        capped = ", ".join(f"{at} = CASE WHEN {at} > ? THEN ? ELSE {at} END" for at in past)
        ahead = " OR ".join(f"{at} > ?" for at in past)
        tx.execute(f"UPDATE conversations SET {capped} WHERE {ahead}", *[tx.now] * 3 * len(past))
