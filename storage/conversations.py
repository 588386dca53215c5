"""Queries on conversations, their links and their hand-backs.

Two names are *linked* when they have one customer and are not both Chatwoot conversations.
"""

from storage.records import Conversation, Handback
from storage.transaction import Transaction, placeholders

Clause = tuple[str, tuple[object, ...]]

# Chatwoot's inboxes that can mirror what is written at an address.
MIRRORS = ("Channel::Whatsapp", "Channel::Api", "Channel::TwilioSms", "Channel::Sms")
MIRRORING = f"(inbox_type IS NULL OR inbox_type IN {MIRRORS})"


def mirrors(inbox_type: str | None) -> bool:
    return inbox_type is None or inbox_type in MIRRORS


def by_phone(c: Conversation) -> bool:
    return c.kind == "address" or mirrors(c.inbox_type)


def shared(c: Conversation, *, one_chat: bool = False) -> Clause:
    """Rows filed under this conversation or a name linked to it.

    `one_chat` keeps a customer's emails and the like apart from their messages by phone.
    """
    names = "SELECT name FROM conversations WHERE customer = ?"
    if c.kind == "address":
        only = f" AND (kind = 'address' OR {MIRRORING})" if one_chat else ""
        return f"conversation IN ({names}{only})", (c.customer,)
    if c.customer == c.name or (one_chat and not by_phone(c)):
        return "conversation = ?", (c.name,)
    return f"conversation IN ({names} AND kind = 'address' UNION ALL SELECT ?)", (
        c.customer,
        c.name,
    )


def get(tx: Transaction, name: str) -> Conversation | None:
    rows = tx.execute("SELECT * FROM conversations WHERE name = ?", name)
    return Conversation(*rows[0]) if rows else None


def get_locked(tx: Transaction, name: str) -> Conversation | None:
    """Lock the customer, which covers all their names, or at first sight the name itself."""
    found = get(tx, name)
    while tx.lock(found.customer if found else name):
        found = get(tx, name)
    return found


def linked(tx: Transaction, c: Conversation) -> list[Conversation]:
    """The linked names that bear on a decision: every address, and whatever is held."""
    if c.kind == "address":
        which = "(kind = 'address' OR mode <> 'bot')"
    elif c.customer != c.name:
        which = "kind = 'address'"
    else:
        return []
    return tx.select(
        Conversation, f"WHERE customer = ? AND {which} AND name <> ?", c.customer, c.name
    )


def of_customer(tx: Transaction, customer: str) -> list[Conversation]:
    return tx.select(Conversation, "WHERE customer = ?", customer)


def _linked_to(changed: list[Conversation]) -> Clause:
    which = "" if any(c.kind == "address" for c in changed) else "AND kind = 'address'"
    names = [c.name for c in changed]
    clause = f"customer = ? {which} AND name NOT IN ({placeholders(names)})"
    return clause, (changed[0].customer, *names)


def pass_on_handoff(tx: Transaction, changed: list[Conversation]) -> None:
    clause, params = _linked_to(changed)
    tx.execute(
        f"UPDATE conversations SET epoch = epoch + 1, handback_id = NULL WHERE {clause}", *params
    )


def pass_on_return(tx: Transaction, changed: list[Conversation], handback_id: int | None) -> None:
    clause, params = _linked_to(changed)
    at = changed[0].returned_at
    tx.execute(
        "UPDATE conversations SET epoch = epoch + 1, turns = 0, "
        "handback_id = CASE WHEN mode = 'bot' THEN coalesce(?, handback_id) ELSE handback_id END, "
        f"returned_at = CASE WHEN returned_at < ? THEN ? ELSE returned_at END WHERE {clause}",
        handback_id,
        at,
        at,
        *params,
    )


def pass_on_message(tx: Transaction, c: Conversation, at: float) -> None:
    """Count a message that came to an address in its conversations."""
    tx.execute(
        "UPDATE conversations SET revision = revision + 1, heard_at = ?, "
        "customer_at = CASE WHEN customer_at < ? THEN ? ELSE customer_at END "
        f"WHERE customer = ? AND kind = 'chatwoot' AND {MIRRORING}",
        tx.now,
        at,
        at,
        c.customer,
    )


def note_release(tx: Transaction, c: Conversation, at: float) -> None:
    """Under the linked names too, so that a late reply does not lock under any of them."""
    clause, params = _linked_to([c])
    sql = f"UPDATE conversations SET released_at = ? WHERE released_at < ? AND {clause}"
    tx.execute(sql, at, at, *params)


def merge(tx: Transaction, customer: str, into: str) -> None:
    tx.execute("UPDATE conversations SET customer = ? WHERE customer = ?", into, customer)


def raise_epochs(tx: Transaction, customer: str) -> None:
    tx.execute("UPDATE conversations SET epoch = epoch + 1 WHERE customer = ?", customer)


def neighbour(tx: Transaction, c: Conversation, *, later: bool) -> Conversation | None:
    """The same customer's next or previous conversation in the same Chatwoot inbox."""
    sign, order = (">", "ASC") if later else ("<", "DESC")
    return tx.first(
        Conversation,
        "WHERE customer = ? AND kind = 'chatwoot' AND inbox_id = ? AND name LIKE ? "
        f"AND id {sign} ? ORDER BY id + 0 {order}",
        c.customer,
        c.inbox_id,
        c.name.split(":")[0] + ":%",
        c.id,
    )


def revisions(tx: Transaction, names: list[str]) -> dict[str, int]:
    sql = f"SELECT name, revision FROM conversations WHERE name IN ({placeholders(names)})"
    return dict(tx.execute(sql, *names))


def handback(tx: Transaction, handback_id: int | None) -> Handback | None:
    return tx.first(Handback, "WHERE id = ?", handback_id) if handback_id else None


def index_terms(tx: Transaction, name: str, old: set[str], new: set[str]) -> None:
    for term in old - new:
        tx.execute("DELETE FROM terms WHERE term = ? AND conversation = ?", term, name)
    if added := sorted(new - old):
        tx.execute(
            f"INSERT INTO terms VALUES {', '.join(['(?, ?)'] * len(added))} ON CONFLICT DO NOTHING",
            *[value for term in added for value in (term, name)],
        )
