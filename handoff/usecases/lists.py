"""The three lists."""

from collections.abc import Sequence

from handoff import inputs, outputs
from handoff.outputs import Page
from handoff.usecases import alerts as alerting
from handoff.usecases import decisions, holds, search
from handoff.usecases.access import Caller
from handoff.usecases.work import Work
from storage import listing, outbox
from storage.records import Alert, Conversation, Entry


def conversations(
    work: Work, caller: Caller, given: inputs.ListConversations
) -> Page[outputs.Listed]:
    names = search.find(work, given.q) if given.q else None
    if name := work.optional_name(given):
        names = [name.key] if names is None or name.key in names else []
    rows = listing.conversations(
        work.tx, given.mode, given.owner, names, given.cursor, given.limit + 1
    )
    items = []
    for c in rows[: given.limit]:
        if c.expires_at is not None and c.expires_at <= work.now:
            c = holds.load(work, c.name).own
            modes = (
                ("human", "handoff_pending") if given.mode == "held" else (given.mode or c.mode,)
            )
            if c.mode not in modes or given.owner not in (None, c.owner):
                continue
        items.append(listed(c, work.now))
    return Page(items, _next(rows, given))


def listed(c: Conversation, now: float) -> outputs.Listed:
    return outputs.Listed(
        c.name,
        c.mode,
        c.owner,
        c.owner_name,
        c.reason,
        c.epoch,
        c.revision,
        decisions.ttl(c, now),
        outputs.maybe_moment(c.expires_at),
        c.on_expiry,
        outputs.maybe_moment(c.held_at),
        outputs.Contact.of(c),
    )


def history(work: Work, caller: Caller, given: inputs.ListEntries) -> Page[outputs.Entry]:
    rows = listing.entries(
        work.tx, Entry, _scope(work, given), given.type, given.cursor, given.limit + 1
    )
    return Page([outputs.Entry.of(row) for row in rows[: given.limit]], _next(rows, given))


def alerts(work: Work, caller: Caller, given: inputs.ListEntries) -> Page[outputs.Alert]:
    rows = listing.entries(
        work.tx, Alert, _scope(work, given), given.type, given.cursor, given.limit + 1
    )
    deliveries: dict[int, list[outputs.Delivery]] = {row.id: [] for row in rows}
    for d in outbox.deliveries_of(work.tx, rows):
        if d.target != alerting.LOG:
            deliveries[d.alert].append(outputs.Delivery(d.target, d.state, d.attempts, d.error))
    items = []
    for row in rows[: given.limit]:
        items.append(outputs.Alert.of(row))
        items[-1].deliveries = deliveries[row.id]
    return Page(items, _next(rows, given))


def _scope(work: Work, given: inputs.Named) -> Conversation | None:
    name = work.optional_name(given)
    return holds.load(work, name.key).own if name else None


def _next(rows: Sequence[Conversation | Entry | Alert], given: inputs.Paged) -> str | None:
    return str(rows[given.limit - 1].id) if len(rows) > given.limit else None
