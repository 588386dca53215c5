"""Every change of ownership: (conversation, command, now) -> Change.

A conversation that is not in mode `bot` has a *hold*. The epoch rises whenever the right to
speak moves, and at no other time, which is what makes an old ticket worthless.

    bot --request--> handoff_pending --lock or reply--> human --release, resolve, expiry--> bot

`handoff_pending` with an owner is a takeover that waits for a bot send in flight. With none, a
person is wanted. A hold label acts as an owner of last resort: while it is on, whatever would
return the conversation to the bot gives it to the label.

Events arrive late and out of order, so their commands carry their own time.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from handoff.settings import FOREVER, Settings
from storage.records import Conversation

BOT, PENDING, HUMAN = "bot", "handoff_pending", "human"
LABEL = "label:"

FIRST_REMINDER = 300
LONGEST_REMINDER = 86400


class Happened(StrEnum):
    LOCKED = "locked"
    TAKEN_OVER = "taken_over"
    CONFIRMED = "confirmed"
    RENEWED = "renewed"
    REQUESTED = "requested"
    RELEASED = "released"
    RESOLVED = "resolved"
    EXPIRED = "expired"
    UNDONE = "undone"
    LABELLED = "labelled"
    UNLABELLED = "unlabelled"
    WARNED = "warned"
    REMINDED = "reminded"


class Change(NamedTuple):
    old: Conversation
    new: Conversation
    happened: Happened | None = None
    refusal: str | None = None


class Moment(NamedTuple):
    """When something happened. WhatsApp counts whole seconds, so it can be a span."""

    earliest: float
    latest: float

    @classmethod
    def exactly(cls, at: float) -> "Moment":
        return cls(at, at)

    @classmethod
    def second(cls, at: int) -> "Moment":
        return cls(at, at + 0.999)


class Person(NamedTuple):
    owner: str
    name: str | None = None


class Lock(NamedTuple):
    person: Person
    reason: str | None = None
    ttl: int | None = None
    on_expiry: str | None = None
    force: bool = False


def owned(c: Conversation) -> bool:
    """By a person: a label gives way to anyone."""
    return c.owner is not None and not _label_owns(c)


def unowned_request(c: Conversation) -> bool:
    return c.mode == PENDING and c.owner is None


def lock(c: Conversation, command: Lock, at: float, sending: bool, settings: Settings) -> Change:
    acted = replace(c, acted_at=max(c.acted_at, at))
    if owned(c) and c.owner == command.person.owner:
        acted = replace(acted, on_expiry=command.on_expiry or c.on_expiry, remind_at=None)
        if command.ttl is None:
            return Change(c, _renewed(acted, at, settings), Happened.RENEWED)
        return Change(c, _leased(acted, at, command.ttl, settings), Happened.RENEWED)
    if owned(c) and not command.force:
        return Change(c, _renewed(acted, at, settings), Happened.RENEWED, "held_by_other")
    new = _taken(acted, command, at, sending, settings)
    # Taking a request answers it. One made to an owner stands until somebody replies.
    return Change(c, replace(new if owned(c) else _answered(new), remind_at=None), Happened.LOCKED)


def unless_overtaken(c: Conversation, command: Lock, when: Moment) -> Lock | None:
    """What is left of a command that a newer reply has overtaken: a longer lease for the owner."""
    if not (c.owner and owned(c) and when.latest < c.acted_at):
        return command
    longer = c.ttl != FOREVER and (command.ttl == FOREVER or (command.ttl or 0) > c.ttl)
    return Lock(Person(c.owner, c.owner_name), ttl=command.ttl) if longer else None


def reply(
    c: Conversation, person: Person, when: Moment, now: float, sending: bool, settings: Settings
) -> Change:
    """A person wrote to the customer."""
    if when.latest < c.released_at:
        return Change(c, c)
    at = min(when.earliest, now)
    superseded = when.latest < c.acted_at
    new = replace(c, acted_at=max(c.acted_at, when.latest))
    if c.requested_at is not None and when.latest >= c.requested_at:
        new = _answered(new)
    if owned(c) and (c.owner == person.owner or superseded):
        return Change(c, _renewed(new, at, settings), Happened.RENEWED)
    if superseded and lapsed(at, now, settings):
        return Change(c, c)
    return Change(c, _taken(new, Lock(person), at, sending, settings), Happened.TAKEN_OVER)


def lapsed(at: float, now: float, settings: Settings) -> bool:
    """Whether the lease of a reply made at that time would be over by now."""
    return settings.ttl != FOREVER and at + settings.ttl <= now


def renew(c: Conversation, at: float, settings: Settings) -> Change:
    """A person is at work in the conversation: typing, or writing a note."""
    new = _renewed(c, at, settings) if owned(c) else c
    return Change(c, new, Happened.RENEWED if new != c else None)


def request(
    c: Conversation,
    reason: str | None,
    ttl: int | None,
    parting: str | None,
    now: float,
    settings: Settings,
) -> Change:
    new = replace(c, acted_at=max(c.acted_at, now))
    if c.requested_at is not None:
        return Change(c, new)
    new = _wanted(replace(new, reason=reason or c.reason), now)
    if c.mode == BOT:
        new = replace(
            _held(new, now),
            mode=PENDING,
            on_expiry=settings.on_expiry,
            confirming_since=now,
            parting=parting,
        )
        new = _leased(new, now, ttl or settings.request_ttl, settings)
    return Change(c, new, Happened.REQUESTED)


def release(c: Conversation, at: float) -> Change:
    # Recorded even if the bot has the conversation, so that a late reply does not lock.
    new = replace(c, released_at=max(c.released_at, at))
    if _nothing_to_end(c):
        return Change(c, new)
    return Change(c, _returned(new, at), Happened.RELEASED)


def resolve(c: Conversation, at: float) -> Change:
    new = replace(c, released_at=max(c.released_at, at))
    newest = max(c.acted_at, c.released_at, c.customer_at if c.mode == BOT else 0)
    if at <= newest or (c.mode != BOT and _nothing_to_end(c)):  # a tie goes to the person
        return Change(c, new)
    return Change(c, _returned(new, at), Happened.RESOLVED)


def withdraw(c: Conversation, at: float) -> Change:
    """End a request that a person has answered under another of the customer's names."""
    if c.requested_at is None or at < c.requested_at:
        return Change(c, c)
    if unowned_request(c):
        return Change(c, _returned(c, c.returned_at), Happened.RELEASED)
    return Change(c, _answered(c))


def undo(c: Conversation) -> Change:
    """The reply that took over was no person's. Nothing was released, so a late one still locks."""
    return Change(c, _returned(c, c.returned_at), Happened.UNDONE)


def ends_a_hold(change: Change) -> bool:
    return change.old.mode != BOT and change.new.mode == BOT and change.happened != Happened.UNDONE


def confirm(c: Conversation) -> Change:
    """No bot send is in flight any more."""
    if c.mode == PENDING and c.owner:
        return Change(c, replace(c, mode=HUMAN), Happened.CONFIRMED)
    return Change(c, c)


def expire(c: Conversation, now: float) -> Change:
    if c.expires_at is None or now < c.expires_at:
        return Change(c, c)
    if on_expiry(c) == "resume":
        return Change(c, _returned(c, c.expires_at), Happened.EXPIRED)
    return Change(c, _left_waiting(c, c.expires_at), Happened.EXPIRED)


def on_expiry(c: Conversation) -> str | None:
    """A customer who asked the owner for help is not returned to the bot unanswered."""
    return "hold" if c.owner and c.requested_at is not None else c.on_expiry


def label(c: Conversation, found: str | None, at: float, now: float, sending: bool) -> Change:
    """`found` is the hold label that the conversation had at that time, if any."""
    if at < c.labels_at or (at == c.labels_at and not found):
        return Change(c, c)
    new = replace(c, label=found, labels_at=at)
    if found and not c.label:
        if c.mode == BOT:
            new = _with_label(_held(new, min(at, now)), sending)
        return Change(c, new, Happened.LABELLED)
    if _label_owns(c) and found:
        new = replace(new, owner=LABEL + found)
    elif _label_owns(c):
        new = (_returned if c.requested_at is None else _left_waiting)(new, min(at, now))
    return Change(c, new, Happened.UNLABELLED if c.label and not found else None)


def notice(c: Conversation, now: float) -> Change:
    """The warning or the reminder that is due, if one is."""
    if c.warn_at is not None and c.warn_at <= now:
        return Change(c, replace(c, warn_at=None), Happened.WARNED)
    if c.remind_at is not None and c.remind_at <= now:
        gap = min(FIRST_REMINDER * 2 ** min(c.reminders + 1, 20), LONGEST_REMINDER)
        new = replace(c, remind_at=now + gap, reminders=c.reminders + 1)
        return Change(c, new, Happened.REMINDED)
    return Change(c, c)


def next_deadline(c: Conversation) -> float | None:
    return min(
        (at for at in (c.expires_at, c.warn_at, c.remind_at) if at is not None), default=None
    )


def _label_owns(c: Conversation) -> bool:
    return c.label is not None and c.owner == LABEL + c.label


def _nothing_to_end(c: Conversation) -> bool:
    """A release leaves a label's hold alone, but ends a request made under it."""
    return c.mode == BOT or (_label_owns(c) and c.requested_at is None)


def _held(c: Conversation, at: float) -> Conversation:
    held_at = at if c.held_at is None else c.held_at
    return replace(
        c, epoch=c.epoch + 1, held_at=held_at, handback_id=None, parting=None, parted=None
    )


def _taken(
    c: Conversation, command: Lock, at: float, sending: bool, settings: Settings
) -> Conversation:
    inherits = owned(c)
    new = replace(
        _held(c, at),
        mode=PENDING if sending else HUMAN,
        owner=command.person.owner,
        owner_name=command.person.name,
        reason=command.reason or c.reason,
        on_expiry=command.on_expiry or (c.on_expiry if inherits else settings.on_expiry),
        confirming_since=at if c.mode == BOT else c.confirming_since,
    )
    if inherits and command.ttl is None:
        return _renewed(new, at, settings)
    return _leased(new, at, command.ttl or settings.ttl, settings)


def _leased(c: Conversation, at: float, ttl: int, settings: Settings) -> Conversation:
    if ttl == FOREVER:
        return replace(c, ttl=ttl, expires_at=None, warn_at=None)
    ahead = min(settings.alert_before, ttl / 2)
    return replace(c, ttl=ttl, expires_at=at + ttl, warn_at=at + ttl - ahead if ahead else None)


def _renewed(c: Conversation, at: float, settings: Settings) -> Conversation:
    if c.expires_at is None or at + c.ttl <= c.expires_at:
        return c
    return _leased(c, at, c.ttl, settings)


def _wanted(c: Conversation, at: float) -> Conversation:
    return replace(c, requested_at=at, remind_at=at + FIRST_REMINDER, reminders=0)


def _answered(c: Conversation) -> Conversation:
    return replace(c, requested_at=None, remind_at=None)


def _cleared(c: Conversation) -> Conversation:
    return replace(
        _answered(c),
        epoch=c.epoch + 1,
        mode=BOT,
        owner=None,
        owner_name=None,
        reason=None,
        held_at=None,
        ttl=FOREVER,
        expires_at=None,
        warn_at=None,
        on_expiry=None,
        confirming_since=None,
        parting=None,
        parted=None,
    )


def _left_waiting(c: Conversation, at: float) -> Conversation:
    new = replace(_cleared(c), mode=PENDING, held_at=c.held_at, reason=c.reason)
    return replace(_wanted(new, at), requested_at=c.requested_at or at)


def _with_label(c: Conversation, sending: bool) -> Conversation:
    return replace(c, mode=PENDING if sending else HUMAN, owner=f"{LABEL}{c.label}")


def _returned(c: Conversation, at: float) -> Conversation:
    if c.label:
        return _with_label(
            replace(_cleared(c), held_at=c.held_at), c.mode == PENDING and bool(c.owner)
        )
    return replace(_cleared(c), returned_at=max(c.returned_at, at), turns=0)
