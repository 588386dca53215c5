"""Queries on the messages that events have reported."""

from collections.abc import Sequence

from storage.conversations import shared
from storage.records import Conversation, Message
from storage.transaction import Transaction, placeholders

UNANSWERED = "author = 'customer' AND answered_by IS NULL"
NEWEST = "ORDER BY at DESC, id DESC LIMIT ?"


def seen(tx: Transaction, key: str, twin: str | None) -> Message | None:
    """The same message, from this channel or else another."""
    tx.lock(twin or key)  # it can arrive under two names that nothing has linked
    rows = tx.select(Message, "WHERE key IN (?, ?) OR twin = ?", key, twin, key)
    return max(rows, key=lambda row: row.key == key, default=None)


def unanswered(tx: Transaction, c: Conversation, limit: int) -> list[Message]:
    """The newest `limit`, oldest first."""
    clause, params = shared(c, one_chat=True)
    return tx.select(Message, f"WHERE {clause} AND {UNANSWERED} {NEWEST}", *params, limit)[::-1]


def recent(tx: Transaction, c: Conversation, limit: int) -> list[Message]:
    clause, params = shared(c)
    return tx.select(Message, f"WHERE {clause} {NEWEST}", *params, limit)[::-1]


def answer(
    tx: Transaction, c: Conversation, by: str, rows: tuple[int, int] | None, ids: Sequence[str] = ()
) -> list[str]:
    """Mark a range of rows as answered, or just `ids` among them. Returns their message ids.

    With neither, it marks all but a burst that is still being gathered: no job has seen that.
    """
    clause, params = shared(c, one_chat=True)
    only = "AND id + 0 BETWEEN ? AND ?" if rows else "" if ids else "AND waiting = 0"
    only += f" AND message_id IN ({placeholders(ids)})" if ids else ""
    answered = tx.execute(
        f"UPDATE messages SET answered_by = ? WHERE {clause} AND {UNANSWERED} {only} "
        "RETURNING at, id, message_id",
        by,
        *params,
        *(rows or ()),
        *ids,
    )
    return [row[2] for row in sorted(answered)]


def answer_until(
    tx: Transaction,
    c: Conversation,
    by: str,
    until: float,
    *,
    spare_waiting: bool = False,
    one_chat: bool = True,
) -> None:
    clause, params = shared(c, one_chat=one_chat)
    spared = "AND waiting = 0" if spare_waiting else ""
    tx.execute(
        f"UPDATE messages SET answered_by = ? WHERE {clause} AND {UNANSWERED} AND at <= ? {spared}",
        by,
        *params,
        until,
    )


def reopen(tx: Transaction, c: Conversation, by: str, rows: tuple[int, int] = (0, 2**62)) -> None:
    """Undo `answer`, except for what came before the bot last got the conversation back."""
    clause, params = shared(c)
    tx.execute(
        f"UPDATE messages SET answered_by = NULL WHERE {clause} AND at > ? AND answered_by = ? "
        "AND id + 0 BETWEEN ? AND ?",
        *params,
        c.returned_at,
        by,
        *rows,
    )


def end_wait(tx: Transaction, c: Conversation) -> None:
    clause, params = shared(c, one_chat=True)
    tx.execute(
        f"UPDATE messages SET waiting = 0 WHERE {clause} AND {UNANSWERED} AND waiting = 1", *params
    )


def stop_watching(tx: Transaction, c: Conversation, now: float) -> bool:
    """True if a message was overdue. One alert then stands for all that are unanswered."""
    clause, params = shared(c, one_chat=True)
    watched = f"{clause} AND {UNANSWERED} AND due_at IS NOT NULL"
    if not tx.first(Message, f"WHERE {watched} AND due_at + 0 <= ?", *params, now):
        return False
    tx.execute(f"UPDATE messages SET due_at = NULL WHERE {watched}", *params)
    return True
