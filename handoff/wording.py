"""Sentences for people."""

from handoff.rules import ownership
from handoff.rules.ownership import BOT, HUMAN, LABEL
from storage.records import Conversation

REFUSALS = {
    "stale_epoch": "The conversation has changed hands since that epoch.",
    "superseded": "The customer has written again; the newer message's job will answer.",
    "duplicate": "This has been handled already.",
    "already_answered": "Another reply already answers this. Use `part` for a further message.",
    "busy": "Another send in this conversation has not finished.",
    "not_permitted": "That action has not been granted. Run `handoff grant ACTOR ACTION`.",
    "too_old": "The message is too old to answer.",
    "not_for_bot": "This is not a customer's message for the bot.",
    "not_human_owned": "No person has this conversation. Lock it first.",
}


def span(seconds: float) -> str:
    seconds = max(round(seconds), 1)
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}s"
    return f"{seconds} second{'s' * (seconds != 1)}"


def owner(c: Conversation) -> str:
    if c.owner and c.owner.startswith(LABEL):
        return f"The label {c.owner.removeprefix(LABEL)}"
    known = {"human": "A person", "phone": "Someone on the business phone"}
    return c.owner_name or known.get(c.owner or "") or c.owner or "Nobody"


def customer(c: Conversation) -> str:
    return f"{c.contact_name} ({c.name})" if c.contact_name else c.name


def state(c: Conversation, now: float) -> str:
    if c.mode == BOT:
        return "The bot has this conversation."
    if c.owner is None:
        return "The bot is stopped, and the customer is waiting for a person."
    if c.mode != HUMAN:
        return f"{owner(c)} is taking over. The bot is stopped, but one message may still arrive."
    if not ownership.owned(c):
        return f"{owner(c)} keeps the bot silent until it is removed."
    if c.expires_at is None:
        return f"{owner(c)} has this conversation until it is released."
    return f"{owner(c)} has this conversation for another {span(c.expires_at - now)}."
