"""Queries that only the console needs. Each walks an index and stops at its limit."""

from storage.conversations import shared
from storage.records import Conversation, Intent
from storage.transaction import Transaction


def wanted(tx: Transaction, limit: int) -> list[Conversation]:
    """Where a person is wanted, the longest wait first."""
    clause = "WHERE requested_at IS NOT NULL ORDER BY requested_at LIMIT ?"
    return tx.select(Conversation, clause, limit)


def recent_intents(tx: Transaction, c: Conversation, limit: int) -> list[Intent]:
    clause, params = shared(c)
    return tx.select(Intent, f"WHERE {clause} ORDER BY claimed_at DESC LIMIT ?", *params, limit)


def mark_names(tx: Transaction, prefix: str, limit: int) -> list[str]:
    sql = "SELECT name FROM marks WHERE name >= ? AND name < ? ORDER BY name LIMIT ?"
    return [name for (name,) in tx.execute(sql, prefix, prefix + "\U0010ffff", limit)]
