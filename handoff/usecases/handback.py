"""What the bot is told when it gets a conversation back."""

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from handoff import outputs
from handoff.inputs import LONGEST_SUMMARY
from handoff.outputs import CustomerMessage, to_json
from handoff.rules.ownership import Change, Happened
from handoff.usecases.work import Work
from storage import conversations, messages
from storage.records import Conversation, Handback, Message

MOST_READ = 40
MOST_UNANSWERED = 20
LONGEST_LINE = 400

_unanswered = msgspec.json.Decoder(list[CustomerMessage]).decode


class Settled(NamedTuple):
    """What the person says of their time with the customer."""

    summary: str | None = None
    task_state: Any = None


def make(work: Work, change: Change) -> int:
    c = change.old
    period = [
        m
        for m in messages.recent(work.tx, c, MOST_READ)
        if m.author in ("customer", "human")
        and (m.at >= (c.held_at or 0) or (m.author == "customer" and not m.answered_by))
        and (change.new.returned_at >= work.now or m.at <= change.new.returned_at)
    ]
    replied_at = max((m.at for m in period if m.author == "human"), default=0)
    waiting = [
        CustomerMessage.of(m) for m in period if m.author == "customer" and m.at > replied_at
    ]
    # Only a label keeps a hand-back through a hold: the person released while it was on.
    earlier = conversations.handback(work.tx, c.handback_id)
    handback = Handback(
        conversation=c.name,
        at=work.now,
        cause=str(change.happened),
        owner=c.owner_name or c.owner,
        summary=(earlier and earlier.summary) or _digest(period),
        task_state=earlier.task_state if earlier else None,
        unanswered=to_json(waiting[-MOST_UNANSWERED:]),
        replied_at=replied_at,
    )
    return work.tx.insert(handback).id


def _digest(period: list[Message]) -> str:
    lines: list[str] = []
    for message in reversed(period):
        line = _line(message)
        if len("\n".join([line, *lines])) > LONGEST_SUMMARY:
            break
        if message.text:
            lines.insert(0, line)
    return "\n".join(lines)


def _line(message: Message) -> str:
    """One line, so that a customer cannot write another in the agent's name."""
    who = "Customer" if message.author == "customer" else message.name or "Agent"
    line = " ".join(f"{who}: {message.text[: 4 * LONGEST_LINE]}".split())
    return line if len(line) <= LONGEST_LINE else line[: LONGEST_LINE - 1] + "…"


def amend(work: Work, c: Conversation, settled: Settled) -> None:
    """The person's own words replace the digest, also if the hold has ended without them."""
    old = conversations.handback(work.tx, c.handback_id)
    base = old or Handback(c.name, work.now, "released", None, "", None, "[]", 0)
    new = replace(
        base,
        summary=settled.summary or base.summary,
        task_state=base.task_state if settled.task_state is None else to_json(settled.task_state),
    )
    if old:
        work.tx.update(old, new)
    else:
        work.tx.update(c, replace(c, handback_id=work.tx.insert(new).id))


def add_late(work: Work, c: Conversation, message: Message) -> None:
    """A message of the human period that arrived after it."""
    old = conversations.handback(work.tx, c.handback_id)
    if old and message.at > old.replied_at:
        waiting = sorted(
            [*_unanswered(old.unanswered), CustomerMessage.of(message)], key=lambda m: m.at
        )
        work.tx.update(old, replace(old, unanswered=to_json(waiting[-MOST_UNANSWERED:])))


def add_late_reply(work: Work, c: Conversation, reply: Message) -> None:
    """A person's reply that arrived after the release which followed it."""
    old = conversations.handback(work.tx, c.handback_id)
    if old is None or old.at < reply.at:  # it was the whole of the human period
        held = replace(c, held_at=reply.at, owner_name=reply.name, handback_id=None)
        ended = Change(held, replace(c, returned_at=c.released_at), Happened.RELEASED)
        carry_forward(work, work.tx.update(c, replace(c, handback_id=make(work, ended))))
        return
    lines = old.summary.splitlines()
    recent = messages.recent(work.tx, c, MOST_READ)
    digested = [m for m in recent if _line(m) in lines or m.id == reply.id]
    is_digest = set(lines) <= set(map(_line, digested))
    new = replace(
        old,
        summary=_digest(digested) if is_digest else old.summary,
        unanswered=to_json([m for m in _unanswered(old.unanswered) if m.at.timestamp() > reply.at]),
        replied_at=max(old.replied_at, reply.at),
    )
    work.tx.update(old, new)


def inherited(work: Work, c: Conversation) -> int | None:
    """Chatwoot opens a new conversation after a resolve. That one gets the hand-back."""
    previous = conversations.neighbour(work.tx, c, later=False)
    if previous is None or previous.mode != "bot":
        return None
    handback = conversations.handback(work.tx, previous.handback_id)
    return handback.id if handback and handback.at >= previous.created_at else None


def carry_forward(work: Work, c: Conversation) -> None:
    """The same, for a new conversation that reached us before the old one's resolve did."""
    following = conversations.neighbour(work.tx, c, later=True) if c.inbox_id else None
    if following and following.mode == "bot" and following.handback_id is None:
        work.tx.update(following, replace(following, handback_id=c.handback_id))


def shown(work: Work, c: Conversation) -> outputs.Handback | None:
    handback = conversations.handback(work.tx, c.handback_id)
    if handback is None:
        return None
    waiting = _unanswered(handback.unanswered)
    text = (
        "This conversation was with the support team for a while. That is over, and it is yours "
        "again. Do not reopen what was settled, and do not treat earlier messages as new requests."
    )
    if handback.summary:
        text += f"\n\nWhat happened:\n{handback.summary}"
    if waiting:
        said = "\n".join("- " + " ".join(m.text.split())[:LONGEST_LINE] for m in waiting)
        text += f"\n\nThe customer also wrote this, and nobody replied:\n{said}"
    return outputs.Handback(
        text,
        handback.summary,
        msgspec.json.decode(handback.task_state or "null"),
        waiting,
        handback.owner,
        handback.cause,
        outputs.moment(handback.at),
    )
