"""Loads a conversation, and commits what the rules decide about it.

Every change of ownership passes through `commit`, so the state, its history entry, its alert
and its hand-back are always one transaction.
"""

import math

from msgspec.structs import replace

from handoff import names
from handoff.rules import gate, ownership
from handoff.rules.ownership import BOT, HUMAN, PENDING, Change
from handoff.rules.view import FAILED, SENT, UNCERTAIN, View
from handoff.usecases import alerts, handback, metrics, search
from handoff.usecases.work import Work
from storage import conversations, intents, messages
from storage.records import Conversation, Entry, Intent, Message


def load(work: Work, name: str) -> View:
    """Whoever first sees a lease that has run out commits its end, before deciding anything."""
    while True:
        view = _read(work, name)
        now = work.now
        if view.unresolved and (lost := [i for i in view.in_flight if i.lease_until <= now]):
            settle(work, lost[0], UNCERTAIN, error="No result came before its send lease ran out.")
        elif over := [c for c in view.holds if c.expires_at is not None and c.expires_at <= now]:
            commit(work, [ownership.expire(over[0], now)], "lease")
        else:
            return view


def stored(work: Work, name: str) -> View:
    """Like `load`, but a conversation never seen before gets its row."""
    view = load(work, name)
    return view if view.own.id else view._replace(own=save(work, view.own, view.own))


def _read(work: Work, name: str) -> View:
    tx = work.tx
    c = conversations.get_locked(tx, name)
    if c is None:
        return View(
            Conversation(name, names.kind_of(name), name, tx.now, tx.header.first_epoch), [], []
        )
    return View(c, conversations.linked(tx, c), intents.unresolved(tx, c))


def save(work: Work, old: Conversation, new: Conversation) -> Conversation:
    tx = work.tx
    if new.mode != old.mode or not old.id:
        tx.count(f"mode:{new.mode}")
        tx.count(f"mode:{old.mode}", -1 if old.id else 0)
    if not old.id or (new.contact_name, new.phone) != (old.contact_name, old.phone):
        before = search.terms(old) if old.id else set()
        conversations.index_terms(tx, new.name, before, search.terms(new))
    return tx.update(old, new) if old.id else tx.insert(new)


def commit(work: Work, changes: list[Change], by: str | None, reason: str | None = None) -> None:
    """`changes` are to names of one customer, and raise each linked epoch once between them.

    With no `by`, nothing goes into the history.
    """
    changes = [change for change in changes if change.new != change.old or change.happened]
    moved = [change for change in changes if change.new.epoch != change.old.epoch]
    returned = [change for change in moved if change.new.mode == BOT]
    is_return = bool(moved) and returned == moved
    ended = [change for change in returned if is_return and ownership.ends_a_hold(change)]
    handback_id = handback.make(work, ended[0]) if ended else None

    saved = []
    for change in changes:
        new = _measured(work, change)
        if change in ended:
            new = replace(new, handback_id=handback_id)
        new = save(work, change.old, replace(new, due_at=ownership.next_deadline(new)))
        saved.append(change._replace(new=new))
        if change.happened and by:
            record(work, new, change.happened, by, reason)

    rows = [change.new for change in moved]
    if is_return:
        # With no hold to end, resolving an email says nothing of the customer's chat by phone.
        alone = not ended and not any(map(conversations.by_phone, rows))
        for c in rows:
            until = math.inf if c.returned_at >= work.now else c.returned_at
            messages.answer_until(work.tx, c, "handback", until, one_chat=alone)
        if not alone:
            conversations.pass_on_return(work.tx, rows, handback_id)
        if handback_id:
            handback.carry_forward(work, saved[0].new)
    elif any(c.kind == "address" or c.customer != c.name for c in rows):
        conversations.pass_on_handoff(work.tx, rows)

    for change in saved:
        if alerts.type_of(change):
            alerts.announce(work, change, _read(work, change.new.name))


def _measured(work: Work, change: Change) -> Conversation:
    old, new = change.old, change.new
    if old.mode == BOT and new.mode != BOT:
        work.tx.count("handoffs", daily=True)
    if new.mode == HUMAN and new.confirming_since is not None:
        if old.mode == PENDING:
            metrics.observe_wait(work, work.now - new.confirming_since)
        return replace(new, confirming_since=None)
    return new


def record(
    work: Work,
    c: Conversation,
    what: str,
    by: str | None,
    reason: str | None = None,
    intent_id: str | None = None,
    text: str | None = None,
) -> None:
    entry = Entry(
        c.name, work.now, str(what), c.mode, c.owner, c.epoch, by, reason, intent_id, text
    )
    work.tx.insert(entry)


def settle(
    work: Work,
    intent: Intent,
    state: str,
    *,
    by: str | None = None,
    provider_message_id: str | None = None,
    error: str | None = None,
    retryable: bool = False,
    announce: bool = True,
) -> Intent:
    """Record what is now known of a send, and complete any takeover that waited for it."""
    tx = work.tx
    new = replace(intent, provider_message_id=intent.provider_message_id or provider_message_id)
    if not gate.may_become(intent.state, state):
        return tx.update(intent, new)
    new = replace(new, state=state, settled_at=work.now, error=error, retryable=int(retryable))
    tx.update(intent, new)
    tx.count(f"intents:{intent.state}", -1)
    tx.count(f"intents:{state}")

    view = _read(work, intent.conversation)
    record(work, view.own, state, by, error, intent.intent_id)
    if state == FAILED:
        messages.reopen(tx, view.own, f"intent:{intent.intent_id}")
    if state == SENT and intent.owner:
        key = f"{intent.conversation}/intent/{intent.id}"
        at = intent.claimed_at  # a person's words belong in the hand-back's digest
        tx.insert(
            Message(
                intent.conversation,
                key,
                None,
                intent.intent_id,
                HUMAN,
                at,
                work.now,
                intent.text,
                name=intent.owner,
            )
        )
    for name in [c.name for c in view.holds if c.mode == PENDING and c.owner]:
        waiting = _read(work, name)
        if not waiting.bot_sending:
            commit(work, [ownership.confirm(waiting.own)], by or "handoff")
    # A retry that fails again has the same cause as the first try.
    if state != SENT and announce and not (state == FAILED and intent.retryable):
        alerts.send_went_wrong(work, _read(work, intent.conversation), new)
    return new


def taken_over(view: View, change: Change, at: float, work: Work, replied: bool) -> list[Change]:
    """A person at work under one name renews their lease, and answers a request, under all."""
    changes = [change]
    for c in view.holds:
        if c.name != change.old.name:
            # As under one name: a lock takes a request that has no owner, and a refused one none.
            answers = replied or (ownership.unowned_request(c) and not change.refusal)
            withdrawn = ownership.withdraw(c, at) if answers else Change(c, c)
            renewed = ownership.renew(withdrawn.new, min(at, work.now), work.settings)
            changes.append(Change(c, renewed.new, withdrawn.happened or renewed.happened))
    return changes
