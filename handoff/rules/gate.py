"""Who may send, and what becomes of an intent."""

from msgspec.structs import replace

from handoff.rules.ownership import BOT, HUMAN
from handoff.rules.view import FAILED, SENDING, SENT, UNCERTAIN, View
from handoff.tickets import Ticket
from storage.records import Conversation, Intent

TURN_WINDOW = 1800
# Statuses arrive in any order, so the highest wins.
DELIVERY = [None, "sent", "failed", "delivered", "read"]


def repeat(intent: Intent | None, fingerprint: str) -> str | None:
    """Only what Handoff itself saw fail may be tried again."""
    if intent is None or (intent.state == FAILED and intent.retryable):
        return None
    return "duplicate" if intent.fingerprint == fingerprint else "already_answered"


def person_refusal(view: View, owner: str | None) -> str | None:
    holder = view.holder
    if holder.mode == BOT:
        return "not_human_owned"
    if holder.mode != HUMAN:
        return "handoff_pending"
    return None if holder.owner == owner else "wrong_owner"


def bot_refusal(
    view: View, ticket: Ticket, *, parting: bool = False, begun: bool = False
) -> str | None:
    """`begun`: the reply's first part has gone, so a newer message no longer stops the rest."""
    c = view.own
    if not parting:
        if reason := view.silenced:
            return reason
        if ticket.epoch != c.epoch:
            return "stale_epoch"
    if ticket.revision not in (None, c.revision) and not begun and not ticket.dry_run:
        return "superseded"
    return None


def is_parting(view: View, ticket: Ticket, intent_id: str) -> bool:
    """The one message left to the bot that asked for a person. Any later change ends it."""
    c = view.own
    return (
        c.parting == ticket.intent_id
        and c.parted in (None, intent_id)
        and c.epoch == ticket.epoch + 1
        and view.holds == [c]
    )


def counted(c: Conversation, now: float) -> Conversation:
    """With one more bot reply in the current window."""
    if 0 <= now - c.turns_since < TURN_WINDOW:
        return replace(c, turns=c.turns + 1)
    return replace(c, turns=1, turns_since=now)


def may_become(old: str, new: str) -> bool:
    """Evidence moves an intent towards `sent` and never back, in whatever order it comes."""
    order = [SENDING, UNCERTAIN, FAILED, SENT]
    return order.index(new) > order.index(old)


def delivered(intent: Intent, delivery: str | None) -> str | None:
    return max(intent.delivery, delivery, key=DELIVERY.index)
