"""Learns from an event who the customer is, and which names are theirs."""

from msgspec.structs import replace

from handoff.channels.event import Event
from handoff.names import Name
from handoff.rules.view import View
from handoff.usecases import handback, holds
from handoff.usecases.work import Work
from storage import conversations
from storage.records import Conversation


def identify(work: Work, name: Name, event: Event) -> View:
    """The view of the event's conversation, which has a row once this returns."""
    view = holds.load(work, name.key)
    rows = {c.name for c in (view.own, *view.linked)}
    if not view.own.id or any(address.key not in rows for address in event.addresses):
        _link(work, name, event)
        view = holds.load(work, name.key)

    def updated(c: Conversation) -> Conversation:
        if c is not view.own and c.kind != "address":
            return c
        return holds.save(work, c, _described(c, name, event))

    return View(updated(view.own), [updated(c) for c in view.linked], view.unresolved)


def _described(c: Conversation, name: Name, event: Event) -> Conversation:
    own = c.name == name.key
    given = next((a.given for a in event.addresses if a.key == c.name or c.kind != "address"), None)
    # Only the customer's own messages say where they are now.
    current = event.author == "customer" and (own or conversations.mirrors(event.inbox_type))
    in_chatwoot = event.channel == "chatwoot" and (current or own or not c.chatwoot)
    return replace(
        c,
        contact_id=(event.contact_id if own else None) or c.contact_id,
        contact_name=event.contact_name or c.contact_name,
        phone=event.phone or c.phone,
        inbox_id=(event.inbox_id if own else None) or c.inbox_id,
        inbox_type=event.inbox_type if in_chatwoot else c.inbox_type,
        via=event.channel if current or not c.via else c.via,
        recipient=given if given and (own or not c.recipient) else c.recipient,
        chatwoot=name.key if in_chatwoot else c.chatwoot,
    )


def _link(work: Work, name: Name, event: Event) -> None:
    customer = join(work, event.addresses) if event.addresses else name.key
    if name.kind == "address":
        return
    old = holds.load(work, name.key).own
    new = replace(old, customer=customer, inbox_id=event.inbox_id or old.inbox_id)
    if old.customer not in (old.name, customer):
        # The contact's number was changed. What held the old one no longer guards this ticket.
        new = replace(new, epoch=old.epoch + 1, handback_id=None)
        for address in conversations.linked(work.tx, old):
            if address.chatwoot == old.name:
                work.tx.update(address, replace(address, chatwoot=None, via=None))
    new = holds.save(work, old, new)
    if new.mode == "bot" and not new.handback_id and new.inbox_id and event.addresses:
        work.tx.update(new, replace(new, handback_id=handback.inherited(work, new)))


def join(work: Work, addresses: list[Name]) -> str:
    """Make these addresses one customer. Each keeps its hold, and so the hold wins."""
    keys = sorted({address.key for address in addresses})
    for key in keys[1:]:
        holds.load(work, key)  # an expiry under one name changes the others, so it goes first
    views = [holds.load(work, key) for key in keys]
    rows = [view.own for view in views]
    known = [c for c in rows if c.id]
    customer = (known or rows)[0].customer
    for stale in {c.customer for c in known if _missed_a_handoff(c, views)}:
        conversations.raise_epochs(work.tx, stale)
    for other in {c.customer for c in known} - {customer}:
        conversations.merge(work.tx, other, customer)
    for c in rows:
        if not c.id:
            like = known[0] if known else c
            new = replace(
                c,
                customer=customer,
                epoch=c.epoch + _missed_a_handoff(c, views),
                handback_id=like.handback_id,
                returned_at=like.returned_at,
                chatwoot=like.chatwoot,
            )
            holds.save(work, c, new)
    return customer


def _missed_a_handoff(c: Conversation, views: list[View]) -> bool:
    """Whether a ticket for `c` could be older than a handoff under another of these names.

    One from before the customer's last message is superseded anyway.
    """
    others = [view for view in views if view.own.customer != c.customer]
    times = [at for view in others for at in (view.own.acted_at, view.own.returned_at) if at]
    return any(view.silenced for view in others) or any(at >= c.heard_at for at in times)
