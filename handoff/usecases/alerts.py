"""Records alerts, in the transaction that causes them. `outbox` delivers them."""

import secrets

from handoff import wording
from handoff.outputs import Contact, to_json
from handoff.rules import ownership
from handoff.rules.ownership import BOT, Change, Happened
from handoff.rules.view import FAILED, UNCERTAIN, View
from handoff.usecases import handback
from handoff.usecases.work import Work
from storage import messages
from storage.records import Alert, Conversation, Delivery, Intent

LOG = "log"
TYPES = {
    Happened.WARNED: "lease_expiring",
    Happened.EXPIRED: "lease_expired",
    Happened.REQUESTED: "handoff_requested",
    Happened.REMINDED: "handoff_unattended",
}


def type_of(change: Change) -> str | None:
    if change.happened == Happened.RESOLVED and change.old.requested_at is not None:
        return "handoff_unattended"
    return TYPES.get(change.happened) if change.happened else None


def announce(work: Work, change: Change, view: View) -> None:
    old, new = change.old, change.new
    who = wording.customer(new)
    held = f"{wording.owner(old)}'s hold on" if old.owner else "The request for a person in"
    if old.owner in ("human", "phone"):
        held = "The hold on"
    if change.happened == Happened.WARNED:
        left = wording.span((old.expires_at or 0) - work.now)
        then = (
            "the bot answers again"
            if ownership.on_expiry(old) == "resume"
            else "it waits for a person"
        )
        text = f"{held} {who} ends in {left}; then {then}. Reply or lock to keep it."
    elif change.happened == Happened.EXPIRED:
        text = f"{held} {who} has ended. {wording.state(view.holder, work.now)}"
    elif change.happened == Happened.REQUESTED:
        text = f"{who} needs a person" + (f": {new.reason}" if new.reason else ".")
    elif change.happened == Happened.REMINDED:
        text = f"{who} has waited {wording.span(work.now - (old.requested_at or 0))} for a person."
    else:
        text = f"{who} asked for a person, and was resolved with no reply."
    # Of a hold that has ended, the alert gives the owner and the deadline that it had.
    subject = new if new.epoch == old.epoch or old.mode == BOT else old
    _record(work, view, type_of(change) or "", text, subject)


def send_went_wrong(work: Work, view: View, intent: Intent) -> None:
    fate = {
        UNCERTAIN: "may or may not have arrived, and will not be sent again",
        FAILED: "was not sent",
    }
    text = (
        f"A message to {wording.customer(view.own)} {fate.get(intent.state, 'was not delivered')}. "
        f"{intent.error or ''}"
    )
    kind = "send_uncertain" if intent.state == UNCERTAIN else "send_failed"
    _record(work, view, kind, text.strip(), view.holder, intent.intent_id)


def reply_dropped(work: Work, view: View, after: float) -> None:
    who = wording.customer(view.own)
    text = f"{who} wrote over {wording.span(after)} ago, and the bot has not answered."
    _record(work, view, "reply_dropped", text, view.own)


def _record(
    work: Work, view: View, kind: str, text: str, hold: Conversation, intent_id: str | None = None
) -> None:
    c, tx = view.own, work.tx
    waiting = bool(messages.unanswered(tx, c, 1))
    if hold.mode != BOT and c.mode == BOT and (given := handback.shown(work, c)):
        waiting = waiting or bool(given.unanswered)
    contact = Contact.of(c)
    alert = tx.insert(
        Alert(
            alert_id="al_" + secrets.token_hex(12),
            type=kind,
            conversation=c.name,
            at=work.now,
            mode=view.holder.mode,
            owner=hold.owner,
            epoch=c.epoch,
            expires_at=hold.expires_at,
            customer_waiting=int(waiting),
            contact=to_json(contact) if contact else None,
            reason=hold.reason,
            intent_id=intent_id,
            text=text,
        )
    )
    # The server picks the targets: this may be the command line, which need not know them.
    tx.insert(Delivery(alert.id, LOG, c.chatwoot, work.now))
