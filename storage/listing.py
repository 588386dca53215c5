"""Pages of conversations, history and alerts, newest first. Each walks an index."""

from storage.conversations import Clause, shared
from storage.records import Alert, Conversation, Entry
from storage.transaction import R, Transaction, placeholders

MOST_MATCHES = 200


def _page(
    tx: Transaction, kind: type[R], filters: list[Clause], before: int | None, limit: int
) -> list[R]:
    if before:
        filters = [*filters, ("id < ?", (before,))]
    where = " AND ".join(clause for clause, _ in filters) or "TRUE"
    params = [param for _, params in filters for param in params]
    return tx.select(kind, f"WHERE {where} ORDER BY id DESC LIMIT ?", *params, limit)


def conversations(
    tx: Transaction,
    mode: str | None,
    owner: str | None,
    names: list[str] | None,
    before: int | None,
    limit: int,
) -> list[Conversation]:
    filters: list[Clause] = []
    if mode == "held":
        # The index is by mode, so two short walks stand in for one long sort.
        both = [
            conversations(tx, m, owner, names, before, limit) for m in ("human", "handoff_pending")
        ]
        return sorted(both[0] + both[1], key=lambda c: -c.id)[:limit]
    if mode and (owner or names is not None):
        filters.append(("mode || '' = ?", (mode,)))  # leaves the choice of index to the others
    elif mode:
        filters.append(("mode = ?" if mode == "bot" else "mode = ? AND mode <> 'bot'", (mode,)))
    if owner:
        filters.append(("owner = ?", (owner,)))
    if names is not None:
        filters.append((f"name IN ({placeholders(names) or 'NULL'})", tuple(names)))
    return _page(tx, Conversation, filters, before, limit)


def entries(
    tx: Transaction,
    kind: type[R],
    c: Conversation | None,
    type_: str | None,
    before: int | None,
    limit: int,
) -> list[R]:
    assert kind in (Entry, Alert)
    filters = [shared(c)] if c else []
    if type_:
        filters.append(("type || '' = ?" if c else "type = ?", (type_,)))
    return _page(tx, kind, filters, before, limit)


def expiring(tx: Transaction, until: float, limit: int) -> list[Conversation]:
    return tx.select(
        Conversation, "WHERE expires_at <= ? ORDER BY expires_at LIMIT ?", until, limit
    )


def matching(tx: Transaction, start: str) -> list[str]:
    """Names that have a term which starts like this."""
    first = f"ORDER BY term, conversation LIMIT {MOST_MATCHES}"
    sql = f"SELECT conversation FROM terms WHERE term >= ? AND term < ? {first}"
    return [name for (name,) in tx.execute(sql, start, start + "\U0010ffff")]
