"""Reads Chatwoot's webhooks, and the messages of its REST API."""

import hashlib
import hmac
import re
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from handoff import decoding, names
from handoff.channels import steering
from handoff.channels.event import (
    PHONE,
    Event,
    Number,
    Seconds,
    ignore,
    short,
    unwrap,
    with_placeholder,
)
from handoff.errors import BadInput
from handoff.outputs import Attachment
from handoff.rules.ownership import Moment, Person
from handoff.settings import Settings

CHANNEL = "chatwoot"
MARKER = "handoff_intent_id"
NOTE_MARKER = "handoff_alert_id"
NOTE_PREFIX = "Handoff: "  # older releases drop our markers, but keep the text
REPLAY_WINDOW = 300
SAVING_TAKES = 0.25  # from a message's own time until its conversation is updated
EVOLUTION_CONTROL_CHAT = "123456"
MESSAGE_TYPES = {0: "incoming", 1: "outgoing", 2: "activity", 3: "template"}

# A PHP relay turns {} into [].
Attributes = dict[str, Any] | list[Any] | None


class Ref(Struct):
    id: Number | None = None


class Party(Struct):
    id: Number | None = None
    type: str | None = None
    name: str | None = None
    phone_number: str | None = None
    identifier: str | None = None


class ConversationMeta(Struct):
    sender: Party | None = None
    hmac_verified: bool | None = None


class ContactInbox(Struct):
    source_id: str | None = None


class Latest(Struct):
    account_id: Number | None = None
    message_type: str | int | None = None
    created_at: Any = None


class Conversation(Struct):
    id: Number
    account: Ref | None = None
    account_id: Number | None = None
    inbox_id: Number | None = None
    channel: str | None = None
    status: str | None = None
    labels: list[str] | None = None
    meta: ConversationMeta | None = None
    contact_inbox: ContactInbox | None = None
    messages: list[Latest] | None = None
    created_at: Any = None
    updated_at: Any = None
    changed_attributes: Attributes = None


class File(Struct):
    file_type: str | None = None
    data_url: str | None = None
    content_type: str | None = None
    transcribed_text: str | None = None
    fallback_title: str | None = None
    coordinates_lat: float | None = None
    coordinates_long: float | None = None


class Message(Struct):
    id: Number
    message_type: str | int
    private: bool | None = None
    content: str | None = None
    content_type: str | None = None
    content_attributes: Attributes = None
    additional_attributes: Attributes = None
    created_at: Any = None
    source_id: str | None = None
    sender: Party | list[Any] | None = None
    attachments: list[File] | None = None
    account: Ref | None = None
    inbox: Ref | None = None
    conversation: Conversation | None = None


class Typing(Struct):
    conversation: Conversation
    user: Party | None = None


class Named(Struct):
    event: str


def signed(
    body: bytes, timestamp: str, signature: str, secrets: tuple[str, ...], now: float
) -> bool:
    if not re.fullmatch("[0-9]{1,12}", timestamp) or abs(now - int(timestamp)) > REPLAY_WINDOW:
        return False
    return any(
        hmac.compare_digest(sign(secret, timestamp, body).encode(), signature.encode())
        for secret in secrets
    )


def sign(secret: str, timestamp: str, body: bytes) -> str:
    digest = hmac.new(secret.encode(), timestamp.encode() + b"." + body, hashlib.sha256)
    return "sha256=" + digest.hexdigest()


def read(body: bytes, settings: Settings, account_id: int | None) -> Event:
    raw = unwrap(body)
    kind = decoding.from_json(raw, Named).event
    if kind in ("message_created", "message_updated"):
        return _message_event(decoding.from_json(raw, Message), kind, settings, account_id)
    if kind in ("conversation_typing_on", "conversation_typing_off"):
        typing = decoding.from_json(raw, Typing)
        event = _about(typing.conversation, None, account_id)
        if kind.endswith("on") and _person(typing.user, settings):
            event.kind = "typing"
        return event
    if kind.removeprefix("conversation_") in (
        "created",
        "updated",
        "status_changed",
        "opened",
        "resolved",
    ):
        return _conversation_event(raw, kind, settings, account_id)
    return ignore(CHANNEL, "Handoff has no use for this kind of event.")


def _about(c: Conversation, account: Ref | None, fallback: int | None) -> Event:
    """What any event tells about its conversation and customer."""
    ids = [ref.id for ref in (account, c.account) if ref]
    ids += [c.account_id, *[message.account_id for message in c.messages or []], fallback]
    account_id = next(filter(None, ids), None)
    if not account_id:
        raise BadInput(
            "This Chatwoot release leaves the account out of the event. "
            "Add `account_id` to the webhook's URL, as in /v1/events/chatwoot?account_id=1."
        )
    meta = c.meta or ConversationMeta()
    contact = meta.sender or Party()
    identifier = contact.identifier or ""
    if identifier.endswith(("@g.us", "@broadcast", "@newsletter")):
        return ignore(CHANNEL, "Groups and broadcasts are not for the bot.")
    if c.channel == "Channel::Api" and EVOLUTION_CONTROL_CHAT in (
        identifier,
        (contact.phone_number or "")[1:],
    ):
        return ignore(CHANNEL, "This is Evolution's control chat.")
    addresses = _addresses(c, contact)
    phone = next((a.key for a in addresses if a.is_phone), None)
    # A visitor can type anybody's number into the widget.
    unverified = c.channel == "Channel::WebWidget" and not meta.hmac_verified
    return Event(
        channel=CHANNEL,
        name=names.Name(f"{account_id}:{c.id}", "chatwoot"),
        addresses=[] if unverified else addresses,
        contact_id=str(contact.id) if contact.id else None,
        contact_name=short(contact.name),
        phone=phone and (short(contact.phone_number) or phone),
        inbox_id=c.inbox_id,
        inbox_type=short(c.channel),
        labels=None if c.labels is None else [label.lower() for label in c.labels],
        labels_at=when.earliest if (when := _moment(c.updated_at, "updated_at")) else None,
    )


def _addresses(c: Conversation, contact: Party) -> list[names.Name]:
    source = (c.contact_inbox.source_id or "") if c.contact_inbox else ""
    if c.channel in ("Channel::Whatsapp", "Channel::TwilioSms"):
        by_source = names.from_provider(source.removeprefix("whatsapp:"))
    else:
        by_source = names.whatsapp_id(source) if "@" in source else None
    by_identifier = (
        names.whatsapp_id(contact.identifier)
        if "@" in (contact.identifier or "") and contact.identifier
        else None
    )
    typed = names.from_provider(re.sub(r"[ ().-]", "", contact.phone_number or ""))
    found = [name for name in (by_source, by_identifier, typed) if name]
    others = [name for name in found if not name.is_phone]
    # Evolution puts a @lid's digits where the phone number belongs.
    phones = [
        name
        for name in found
        if name.is_phone and f"{(name.given or '')[1:]}@lid" not in {o.key for o in others}
    ]
    # One phone only: an edited contact must not make two people one customer.
    return phones[:1] + others


def _moment(value: Any, field: str) -> Moment | None:
    """Webhooks use ISO 8601 and fractional seconds; the REST API uses whole seconds."""
    if not value:
        return None
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            parsed = datetime.fromisoformat(value.removesuffix(" UTC"))
            coarse, value = (
                "." not in value,
                parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp(),
            )
        else:
            coarse = isinstance(value, int)
        at = msgspec.convert(value, Seconds, strict=False)
    except (ValueError, OverflowError):
        raise BadInput(f"`{field}` must be a time, in ISO 8601 or epoch seconds.") from None
    # One change is reported both in milliseconds and in microseconds.
    return Moment.second(int(at)) if coarse else Moment.exactly(round(at * 1e6) // 1000 / 1000)


def _mapping(attributes: Any) -> dict[str, Any]:
    return attributes if isinstance(attributes, dict) else {}


def _conversation_event(raw: Raw, kind: str, settings: Settings, account_id: int | None) -> Event:
    c = decoding.from_json(raw, Conversation)
    event = _about(c, None, account_id)
    changed = c.changed_attributes
    changes = {
        key: _mapping(change)
        for item in (changed if isinstance(changed, list) else [changed])
        for key, change in _mapping(item).items()
    }
    # An account webhook is built later than the change, so the change's own time is better.
    changed_at = _moment(changes.get("updated_at", {}).get("current_value"), "updated_at")
    event.when = changed_at or _moment(c.updated_at, "updated_at")
    if event.when and not changed_at and kind == "conversation_status_changed":
        event.when = _reply_at(c, event.when) or event.when
    status = {
        "conversation_resolved": "resolved",
        "conversation_status_changed": c.status,
        "conversation_updated": changes.get("status", {}).get("current_value"),
    }.get(kind)
    created = _moment(c.created_at, "created_at")
    just_created = "id" in changes or (
        created and event.when and event.when.earliest < created.latest + 1
    )
    if status == "resolved" and status in settings.chatwoot_release_on:
        event.kind = "resolved"
    elif status in settings.chatwoot_release_on and not just_created:
        event.kind = "released"
    return event


def _reply_at(c: Conversation, updated: Moment) -> Moment | None:
    """A reply moves `updated_at` too. If it may have, the status may be older than the reply."""
    for latest in c.messages or []:
        sent = _moment(latest.created_at, "created_at")
        if sent and latest.message_type in (1, "outgoing"):
            return sent if sent.earliest <= updated.earliest <= sent.latest + SAVING_TAKES else None
    return None


def _message_event(m: Message, kind: str, settings: Settings, account_id: int | None) -> Event:
    if m.conversation is None:
        raise BadInput("`conversation` is missing. Pass on Chatwoot's whole webhook.")
    event = _about(m.conversation, m.account, account_id)
    event.inbox_id = (m.inbox and m.inbox.id) or event.inbox_id
    if event.name is None:
        return event
    describe(event, m, settings)
    if kind == "message_updated":
        # A read receipt replays an old message, so an update never says who is speaking.
        problem = _mapping(m.content_attributes).get("external_error")
        event.kind = "status" if event.author in ("bot", "human") else "seen"
        event.author, event.person, event.steer = "none", None, None
        if problem:
            event.delivery, event.error = "failed", short(str(problem))
    return event


def describe(event: Event, m: Message, settings: Settings) -> Event:
    attributes = _mapping(m.content_attributes)
    source = (m.source_id or "")[:300]
    event.kind, event.message_id = "message", str(m.id)
    event.when = _moment(m.created_at, "created_at")
    if source.startswith(("WAID:", "wamid.")):
        event.whatsapp_id = source.removeprefix("WAID:")
    if isinstance(marker := attributes.get(MARKER), str):
        event.marker = marker[:300]
    files = (m.attachments or [])[:20]
    event.attachments = [
        Attachment(file.file_type or "file", url=file.data_url, mime_type=file.content_type)
        for file in files
    ]
    event.text = " ".join(filter(None, [*map(_as_text, files), (m.content or "").strip()]))
    event.author, event.person = _author(m, attributes, source, settings)
    if event.author == "note" and event.person:
        event.steer = steering.in_note(m.content or "")
    elif event.author == "none":
        event.kind = "seen"
    return event


def _as_text(file: File) -> str:
    if file.file_type == "location":
        return with_placeholder(
            "location",
            f"{file.fallback_title or ''} {file.coordinates_lat}, {file.coordinates_long}".strip(),
        )
    kind = {"file": "document", None: "document"}.get(file.file_type, file.file_type)
    return file.transcribed_text or with_placeholder(kind or "", file.fallback_title)


def _author(
    m: Message, attributes: dict[str, Any], source: str, settings: Settings
) -> tuple[str, Person | None]:
    direction = (
        MESSAGE_TYPES.get(m.message_type) if isinstance(m.message_type, int) else m.message_type
    )
    sender = m.sender if isinstance(m.sender, Party) else Party()
    automatic = bool(
        attributes.get("automation_rule_id")
        or _mapping(m.additional_attributes).get("campaign_id")
        or m.content_type == "input_csat"
    )
    if m.private:
        ours = NOTE_MARKER in attributes or (m.content or "").startswith(NOTE_PREFIX)
        return "note", None if ours or automatic else _person(sender, settings)
    if attributes.get("is_reaction") or direction not in ("incoming", "outgoing", "template"):
        return "none", None
    if direction == "incoming":
        return "none" if m.content_type == "voice_call" else "customer", None
    if MARKER in attributes:
        return "bot", None
    if direction == "template" or automatic:
        return "automation", None
    if sender.type in ("agent_bot", "captain_assistant"):
        return "bot", None
    if (
        attributes.get("external_echo")
        or attributes.get("external_sender_name")
        or source.startswith("WAID:")
    ):
        return "human", PHONE
    if sender.type == "user":
        person = _person(sender, settings)
        return "human" if person else "bot", person
    return "automation", None


def _person(sender: Party | None, settings: Settings) -> Person | None:
    if sender and sender.type == "user" and sender.id not in settings.chatwoot_bot_user_ids:
        return Person(f"chatwoot:{sender.id}", short(sender.name))
    return None
