"""Recognises Handoff's own sends when a provider reports them back."""

import re

from msgspec.structs import replace

from handoff.channels.event import PHONE, Event, message_key, whatsapp_key
from handoff.rules import gate, ownership
from handoff.rules.ownership import BOT
from handoff.rules.view import FAILED, SENT, UNCERTAIN, View
from handoff.usecases import alerts, holds
from handoff.usecases.work import Work
from storage import intents, listing, messages
from storage.records import Entry, Intent

# How long after its send lease an echo with no marker can still be an intent's.
ECHO_WINDOW = 120


def comparable(text: str) -> str:
    """Providers rewrite spacing and markdown."""
    return re.sub(r"[\s*_~`\\\u200b]+", "", text).casefold()


def identified(work: Work, view: View, event: Event) -> Intent | None:
    """By our marker, or by the id that the provider gave the send."""
    if event.marker and (intent := intents.named(work.tx, view.own, event.marker)):
        return intent
    for provider_id in {event.message_id, event.whatsapp_id}:
        for intent in intents.with_provider_id(work.tx, provider_id) if provider_id else []:
            unique = provider_id in (event.whatsapp_id, event.id_in(intent.via))
            if unique or intent.conversation == view.own.name:
                return intent
    return None


def matched(work: Work, view: View, event: Event) -> Intent | None:
    """By text, for an echo that has no marker and may have beaten the provider's answer."""
    at = event.time(work.now)
    text = comparable(event.text)
    recent = intents.since(work.tx, view.own, at - work.settings.send_lease - ECHO_WINDOW)
    # Chatwoot's copy of a message that did not pass through it never has an agent's name.
    by_agent = event.channel == "chatwoot" and event.person not in (None, PHONE)
    for intent in recent:
        ours, theirs = intent.provider_message_id, event.id_in(intent.via)
        if (
            intent.state != FAILED
            and intent.claimed_at <= at + ECHO_WINDOW
            and event.channel not in intent.echoes.split()  # the second time, a person typed it
            and not (ours and theirs and ours != theirs)
            and not (by_agent and intent.via not in (None, "chatwoot"))
            and comparable(intent.text) == text
        ):
            return intent
    return None


def recognise_late(work: Work, chatwoot: str | None, intent: Intent) -> None:
    """Undo a takeover by an echo that beat the provider's answer, and was worded another way."""
    if (id := intent.provider_message_id) is None:
        return
    echo = messages.seen(work.tx, whatsapp_key(id), None) if intent.via != "chatwoot" else None
    if echo is None and intent.via in (None, "chatwoot"):
        echo = messages.seen(work.tx, message_key(chatwoot or intent.conversation, id), None)
    if echo is None or echo.author != "human":
        return
    work.tx.update(echo, replace(echo, author="echo", text=""))
    c = holds.load(work, echo.conversation).subject
    since = [
        (entry.type, entry.mode)
        for entry in reversed(listing.entries(work.tx, Entry, c, None, None, 10))
        if entry.at >= intent.claimed_at and entry.type not in (SENT, UNCERTAIN, "confirmed")
    ]
    # The claim is in another history if the echo came under a name that nothing has linked.
    was_free = since[:1] == [("claimed", BOT)] or (
        len(since) == 1 and (c.held_at or 0) >= int(echo.at)
    )
    # Anything else, such as a request or a second reply, is a reason of its own to stay silent.
    if was_free and [kind for kind, _ in since if kind != "claimed"] == ["taken_over"]:
        holds.commit(work, [ownership.undo(c)], "handoff")
        messages.reopen(work.tx, c, "human")


def confirm(work: Work, intent: Intent, event: Event) -> None:
    """An echo or a status, even of a failed delivery, proves that the provider took the send."""
    holds.load(work, intent.conversation)
    current = intents.get(work.tx, intent.conversation, intent.intent_id) or intent
    provider_id = event.id_in(current.via)
    of_another_try = provider_id and current.provider_message_id not in (None, provider_id)
    if event.delivery == "failed" and (current.state == FAILED or of_another_try):
        return  # Meta can report one refusal both in its answer and in a status
    old = holds.settle(work, current, SENT, by=event.channel, provider_message_id=provider_id)
    new = replace(old, delivery=gate.delivered(old, event.delivery))
    if event.kind == "message" and event.channel not in old.echoes.split():
        new = replace(new, echoes=f"{old.echoes} {event.channel}".strip())
    if event.delivery == "failed" and old.error is None and old.delivery != "read":
        new = replace(new, error=event.error or "The provider could not deliver it.")
        view = holds.load(work, intent.conversation)
        holds.record(work, view.own, "undelivered", event.channel, new.error, new.intent_id)
        alerts.send_went_wrong(work, view, new)
    work.tx.update(old, new)
