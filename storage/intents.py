"""Queries on send intents."""

from storage.conversations import shared
from storage.records import Conversation, Intent
from storage.transaction import Transaction

MOST_SHOWN = 100


def get(tx: Transaction, conversation: str, intent_id: str) -> Intent | None:
    return tx.first(Intent, "WHERE conversation = ? AND intent_id = ?", conversation, intent_id)


def unresolved(tx: Transaction, c: Conversation) -> list[Intent]:
    """Sends in flight first, then the newest uncertain ones."""
    clause, params = shared(c)
    return tx.select(
        Intent,
        f"WHERE {clause} AND state = 'sending' UNION ALL "
        f"SELECT * FROM intents WHERE {clause} AND state = 'uncertain' "
        f"ORDER BY state, claimed_at DESC LIMIT {MOST_SHOWN}",
        *params,
        *params,
    )


def named(tx: Transaction, c: Conversation, intent_id: str) -> Intent | None:
    """By the id that a provider echoed, perhaps under another of the customer's names."""
    clause, params = shared(c)
    return tx.first(
        Intent, f"WHERE {clause} AND intent_id = ? ORDER BY id + 0 DESC", *params, intent_id
    )


def with_provider_id(tx: Transaction, provider_message_id: str) -> list[Intent]:
    return tx.select(Intent, "WHERE provider_message_id = ?", provider_message_id)


def since(tx: Transaction, c: Conversation, at: float) -> list[Intent]:
    clause, params = shared(c)
    return tx.select(Intent, f"WHERE {clause} AND claimed_at >= ? ORDER BY claimed_at", *params, at)


def uncertain(tx: Transaction, limit: int) -> list[Intent]:
    return tx.select(Intent, "WHERE state = 'uncertain' ORDER BY id DESC LIMIT ?", limit)
