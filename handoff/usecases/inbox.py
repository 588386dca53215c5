"""The customer's messages: which are recorded, which get a ticket, and what that ticket covers."""

from typing import NamedTuple

from msgspec.structs import replace

from handoff import tickets
from handoff.channels.event import Event
from handoff.outputs import CustomerMessage, Decision
from handoff.rules.view import View
from handoff.tickets import Ticket
from handoff.usecases import handback, holds
from handoff.usecases.decisions import decide
from handoff.usecases.work import Work
from handoff.waits import Waiting
from storage import conversations, marks, messages
from storage.records import Conversation, Message

MOST_INPUTS = 20
DROPPED_AFTER = 300


class Delivered(NamedTuple):
    """How the event reached us."""

    takes_ticket: bool = True  # false under an `events` key
    wait: float = 0
    dry_run: bool = False
    inboxes: list[int] | None = None
    arrived: float = 0  # by the monotonic clock
    gated: bool = False  # the call shows that the reply will pass the gate


def answers_mark(channel: str | None) -> str:
    """Set once Handoff has seen how the bot answers in a channel: by the gate, or by an echo."""
    return f"answers:{channel}"


def hear(work: Work, view: View, event: Event, how: Delivered) -> Decision | Waiting:
    tx, now = work.tx, work.now
    if how.inboxes and event.inbox_id not in how.inboxes:
        return decide(work, view, "not_for_bot", "This inbox is not in `inboxes`.")
    arrived = replace(
        event.message(view.own.name, now),
        taken=int(how.takes_ticket and not how.wait),
        waiting=int(how.wait > 0),
    )
    seen = messages.seen(tx, arrived.key, arrived.twin)
    if seen and how.dry_run:
        tx.update(seen, replace(seen, key=f"dry/{seen.id}", twin=None, answered_by="dry_run"))
        seen = None

    if seen:
        view, seen = _seen_again(work, view, seen, arrived)
        if seen.taken or not how.takes_ticket:
            return decide(work, view, "duplicate")
        # The workflow gets the message as its own channel gives it.
        same = replace(arrived, conversation=seen.conversation, key=seen.key, twin=seen.twin)
        kept = replace(
            same, at=seen.at, answered_by=seen.answered_by, due_at=seen.due_at, id=seen.id
        )
        message = tx.update(seen, replace(kept, received_at=seen.received_at))
    elif how.dry_run:
        message = tx.insert(replace(arrived, at=now))
    elif now - arrived.at > work.settings.max_message_age:
        tx.insert(replace(arrived, answered_by="too_old"))
        return decide(work, view, "too_old")
    elif arrived.at < view.own.returned_at:
        handback.add_late(work, view.own, tx.insert(replace(arrived, answered_by="handback")))
        return decide(
            work, view, "too_old", "It was written before the bot got the conversation back."
        )
    else:
        # Watched during a hold too: it may have overtaken the resolve that ended it.
        message = tx.insert(replace(arrived, due_at=now + DROPPED_AFTER))
        if view.own.kind == "address" and how.takes_ticket:
            # This job will answer for the address's conversations too, so it supersedes theirs.
            conversations.pass_on_message(tx, view.own, message.at)
        view = view._replace(own=_counted(work, view.own, message))
        if conversations.mirrors(event.inbox_type):
            linked = [_counted(work, c, message) if c.kind == "address" else c for c in view.linked]
            view = view._replace(linked=linked)

    if not how.takes_ticket:
        return decide(work, view, "not_for_bot")
    if how.wait and not view.silenced:
        quiet_for = max(now - view.own.heard_at, 0)
        key = arrived.twin or arrived.key
        return Waiting(view.own.name, view.own.revision, key, how.wait - quiet_for)
    return _ticket(work, view, message, event, how)


def _counted(work: Work, c: Conversation, message: Message) -> Conversation:
    at = max(c.customer_at, message.at)
    return work.tx.update(c, replace(c, revision=c.revision + 1, customer_at=at, heard_at=work.now))


def _seen_again(work: Work, view: View, seen: Message, arrived: Message) -> tuple[View, Message]:
    """A message first seen at the address now turns up in its Chatwoot conversation."""
    if seen.key != arrived.twin:
        return view, seen
    moved = replace(seen, conversation=arrived.conversation, key=arrived.key, twin=arrived.twin)
    # A message that has its job already must not supersede the jobs that came after it.
    has_job = (seen.taken or seen.waiting) and view.own.revision
    if seen.answered_by is None and not has_job:
        view = view._replace(own=_counted(work, view.own, seen))
    return view, work.tx.update(seen, moved)


def after_wait(work: Work, waiting: Waiting, event: Event, how: Delivered) -> Decision:
    view = holds.load(work, waiting.conversation)
    arrived = event.message(view.own.name, work.now)
    message = messages.seen(work.tx, arrived.key, arrived.twin)
    if message is None:  # a restore has removed it
        return decide(work, view, "stale_epoch")
    if message.taken:
        return decide(work, view, "duplicate")
    if view.own.revision != waiting.revision:
        work.tx.update(message, replace(message, taken=1))
        return decide(work, view, view.silenced or "superseded")
    messages.end_wait(work.tx, view.own)
    return _ticket(work, view, message, event, how)


def _ticket(work: Work, view: View, message: Message, event: Event, how: Delivered) -> Decision:
    tx, c = work.tx, view.own
    tx.update(message, replace(message, taken=1))
    if view.silenced:
        return decide(work, view, view.silenced)
    if message.answered_by:
        late = message.answered_by in ("too_old", "handback")
        return decide(work, view, "too_old" if late else "already_answered")

    unanswered = messages.unanswered(tx, c, MOST_INPUTS) or [message]
    ids = [m.id for m in unanswered]
    rows = (min(ids) if len(ids) < MOST_INPUTS else 0, max(*ids, message.id))
    # With no way to learn that the bot has answered, it would get the same messages for ever.
    answers = (
        not (how.gated or c.turns_since) and marks.get(tx, answers_mark(event.channel)) is None
    )
    if answers:
        messages.answer(tx, c, "ticket", rows)
    intent_id = tickets.shared_intent_id(tx.header.secret, c.name, c.epoch, c.revision)
    recipient = event.addresses[0].given if event.addresses else None
    decision = decide(work, view)
    decision.ticket = work.seal(
        Ticket(
            c.name,
            c.epoch,
            c.revision,
            intent_id,
            work.now,
            rows,
            event.channel,
            recipient,
            how.dry_run,
            answers,
        )
    )
    decision.inputs = [CustomerMessage.of(m) for m in unanswered]
    decision.text = "\n".join(m.text for m in unanswered if m.text)
    return decision
