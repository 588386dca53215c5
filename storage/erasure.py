"""Erasing text. The rows stay: they hold the epochs and stop the duplicates."""

from storage import marks
from storage.transaction import DAY, Transaction

# Per table: the column that dates a row, and what erasing it sets.
TEXT = {
    "messages": ("received_at", "text = '', attachments = NULL"),
    "intents": ("claimed_at", "text = '', error = substr(error, 1, 0)"),  # it can quote the text
    "handbacks": ("at", "summary = '', task_state = NULL, unanswered = '[]'"),
    "history": ("at", "text = NULL, reason = CASE WHEN type = 'refused' THEN reason END"),
    "alerts": ("at", "text = '', contact = NULL, reason = NULL"),
}


def erase_older(tx: Transaction, cutoff: float, batch: int) -> bool:
    """Erase one batch per table, going on from the last. True if more may be due."""
    tx.lock("erasure")
    more = False
    for table, (dated, erased) in TEXT.items():
        done = int(marks.get(tx, f"erased:{table}") or 0)
        rows = tx.execute(
            f"SELECT id, {dated} FROM {table} WHERE id > ? ORDER BY id LIMIT ?", done, batch
        )
        last = done
        for row_id, at in rows:
            # A row dated far ahead must not hold up the rest. One just ahead has just committed.
            if cutoff <= at <= tx.now + DAY:
                break
            last = row_id
        if last > done:
            tx.execute(f"UPDATE {table} SET {erased} WHERE id > ? AND id <= ?", done, last)
            marks.put(tx, f"erased:{table}", last)
            more = True
    return more


def erase_customer(tx: Transaction, customer: str) -> None:
    names = "SELECT name FROM conversations WHERE customer = ?"
    for table, (_, erased) in TEXT.items():
        tx.execute(f"UPDATE {table} SET {erased} WHERE conversation IN ({names})", customer)
    tx.execute(
        "UPDATE messages SET name = NULL, answered_by = coalesce(answered_by, 'erased') "
        f"WHERE conversation IN ({names}) AND author = 'customer'",
        customer,
    )
