"""Makes worthless whatever a store issued and has since forgotten, as after a restore."""

import secrets

from storage import schema
from storage.messages import UNANSWERED
from storage.records import Intent
from storage.transaction import Transaction

# Faster than any conversation changes hands, and below 2**53 for thousands of years.
EPOCHS_PER_SECOND = 100_000
LEAP = 2**32


def highest_epoch(tx: Transaction) -> int:
    sql = "SELECT max(epoch) FROM conversations UNION ALL SELECT first_epoch FROM header"
    return int(max(epoch or 0 for (epoch,) in tx.execute(sql)))


def void_tickets(tx: Transaction, issued: int) -> int:
    """Returns the epoch that every conversation now has. `issued` is the highest known elsewhere.

    It comes from the clock, because a backup cannot know what was issued after it, nor how
    often it has been restored before.
    """
    highest = max(issued, highest_epoch(tx))
    epoch = int(tx.now * EPOCHS_PER_SECOND)
    if epoch <= highest:  # the clock is behind, and would be on a second restore too
        epoch = highest + LEAP + secrets.randbelow(LEAP)
    tx.execute("UPDATE header SET secret = ?, first_epoch = ?", schema.new_secret(), epoch)
    tx.execute("UPDATE conversations SET epoch = ?, parting = NULL, parted = NULL", epoch)
    return epoch


def close_unanswered(tx: Transaction) -> int:
    """The bot may have answered them since. Returns how many there were."""
    sql = f"UPDATE messages SET answered_by = 'fence' WHERE {UNANSWERED} RETURNING id"
    return len(tx.execute(sql))


def in_flight(tx: Transaction) -> list[Intent]:
    return tx.select(Intent, "WHERE state = 'sending'")
