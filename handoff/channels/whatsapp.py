"""The WhatsApp Cloud API: its webhooks, and sending through it."""

import hashlib
import hmac
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from handoff import decoding, names
from handoff.channels import http
from handoff.channels.event import (
    Event,
    Id,
    Seconds,
    each,
    ignore,
    listed,
    readable,
    short,
    unwrap,
    with_placeholder,
)
from handoff.channels.phone import chat, from_business
from handoff.channels.sender import Content, Outcome, Route, Sender, sent
from handoff.errors import BadInput, CannotSend
from handoff.outputs import Attachment
from handoff.rules.ownership import Moment
from handoff.settings import Settings

CHANNEL = "whatsapp"
LONGEST_TEXT = 4096
MEDIA = ("image", "audio", "video", "document", "sticker")
NOT_MESSAGES = ("reaction", "edit", "revoke", "system", "request_welcome", "ephemeral")
DELIVERY = {
    "sent": "sent",
    "delivered": "delivered",
    "read": "read",
    "played": "read",
    "failed": "failed",
}
# Limits, permissions, policy and bad requests. Any other error leaves the send in doubt.
NOT_SENT = {
    *(4, 80007, 130429, 131056),
    *(0, 3, 10, 190, 131005, *range(200, 300)),
    *(368, 131026, 131030, 131031, 131042, 131047, 131048, 131049, 131050, 131062),
    *(100, 131008, 131009, 131021, 131051, 135000, *range(132000, 133000)),
}


class Metadata(Struct):
    phone_number_id: str | int | None = None
    display_phone_number: str | None = None


class Profile(Struct):
    name: str | None = None
    username: str | None = None


class Contact(Struct):
    wa_id: str | None = None
    user_id: str | None = None
    parent_user_id: str | None = None
    profile: Profile | None = None


class Node(Struct):
    """Any level of the envelope, or the bare `value` that n8n's WhatsApp Trigger gives."""

    object: str | None = None
    entry: list[Raw] | None = None
    changes: list[Raw] | None = None
    field: str | None = None
    value: Raw = Raw()
    metadata: Metadata | None = None
    contacts: list[Raw] | None = None
    messages: list[Raw] | None = None
    message_echoes: list[Raw] | None = None
    statuses: list[Raw] | None = None


class Part(Struct):
    """What the message has under the name of its type."""

    body: str | None = None
    caption: str | None = None
    text: str | None = None
    title: str | None = None
    payload: str | None = None
    id: str | None = None
    url: str | None = None
    mime_type: str | None = None
    filename: str | None = None
    name: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    button_reply: "Part | None" = None
    list_reply: "Part | None" = None
    nfm_reply: "Part | None" = None
    response_json: str | None = None


class Message(Struct):
    id: Id
    timestamp: Seconds
    type: str = "unknown"
    sender: str | None = field(name="from", default=None)
    from_user_id: str | None = None
    to: str | None = None
    to_user_id: str | None = None
    group_id: str | None = None


class Problem(Struct):
    code: int | str | None = None
    title: str | None = None


class Status(Struct):
    id: Id
    status: str
    recipient_id: str | None = None
    recipient_user_id: str | None = None
    biz_opaque_callback_data: str | None = None
    errors: list[Problem] | None = None


def signed(body: bytes, signature: str, secret: str) -> bool:
    expected = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    return bool(secret) and hmac.compare_digest(expected.encode(), signature.encode())


def read(body: bytes, settings: Settings) -> list[Event]:
    def walk(raw: Raw, depth: int = 0, about: str | None = None) -> list[Event]:
        node = decoding.from_json(raw, Node)
        about = node.field or about
        inner = node.entry or node.changes or ([node.value] if node.value else None)
        if inner and depth < 3:
            return each(CHANNEL, inner, lambda child: walk(child, depth + 1, about))
        if about not in (None, "messages", "smb_message_echoes"):
            return [ignore(CHANNEL, "Only `messages` and `smb_message_echoes` are for the bot.")]
        if not (
            depth
            or about
            or node.object
            or node.metadata
            or node.messages
            or node.statuses
            or node.message_echoes
        ):
            raise BadInput("This is not a WhatsApp webhook: it has no `entry` and no `messages`.")
        return list(_value(node, settings))

    events = readable(each(CHANNEL, listed(unwrap(body)), walk))
    return events or [ignore(CHANNEL, "The webhook holds no message and no status.")]


def _value(node: Node, settings: Settings) -> Iterator[Event]:
    metadata = node.metadata or Metadata()
    ours, theirs = settings.whatsapp_phone_number_id, metadata.phone_number_id
    if ours and theirs and str(theirs) != ours:
        yield ignore(CHANNEL, "This is for a number other than HANDOFF_WHATSAPP_PHONE_NUMBER_ID.")
        return
    contacts: dict[str | None, Contact] = {}

    def remember(raw: Raw) -> list[Event]:
        contact = decoding.from_json(raw, Contact)
        contacts.update({key: contact for key in (contact.wa_id, contact.user_id) if key})
        return []

    each(CHANNEL, node.contacts or [], remember)
    # A person's reply first, so that the bot does not answer past it within one batch.
    yield from each(
        CHANNEL, node.message_echoes or [], lambda raw: [_echo(raw, contacts, settings)]
    )
    yield from each(CHANNEL, node.messages or [], lambda raw: [_incoming(raw, contacts)])
    yield from each(CHANNEL, node.statuses or [], lambda raw: [_status(raw, contacts)])


def _with(number: str | None, user_id: str | None, contacts: dict[str | None, Contact]) -> Event:
    contact = contacts.get(number) or contacts.get(user_id) or Contact()
    event = chat(CHANNEL, [number, contact.wa_id, user_id, contact.user_id, contact.parent_user_id])
    if contact.profile:
        event.contact_name = short(contact.profile.name or contact.profile.username)
    return event


def _incoming(raw: Raw, contacts: dict[str | None, Contact]) -> Event:
    m = decoding.from_json(raw, Message)
    if m.group_id:
        return ignore(CHANNEL, "Groups and broadcasts are not for the bot.")
    event = _with(m.sender, m.from_user_id, contacts)
    if _describe(event, m, raw):
        event.author = "customer"
    return event


def _echo(raw: Raw, contacts: dict[str | None, Contact], settings: Settings) -> Event:
    m = decoding.from_json(raw, Message)
    if m.group_id:
        return ignore(CHANNEL, "Groups and broadcasts are not for the bot.")
    event = _with(m.to, m.to_user_id, contacts)
    return from_business(event, m.sender, settings) if _describe(event, m, raw) else event


def _describe(event: Event, m: Message, raw: Raw) -> bool:
    """False for what is not a new message."""
    if m.type in NOT_MESSAGES:
        return False
    event.kind, event.when = "message", Moment.second(int(m.timestamp))
    event.message_id = event.whatsapp_id = m.id
    try:
        part = decoding.from_json(decoding.from_json(raw, dict[str, Raw])[m.type], Part)
    except (KeyError, BadInput):
        if m.type == "text":
            raise BadInput("A text message needs `text.body`.") from None
        part = Part()
    choice = part.button_reply or part.list_reply or part.nfm_reply or part
    if m.type == "text":
        event.text = part.body or ""
    elif m.type in ("button", "interactive"):
        event.text = choice.title or choice.text or choice.response_json or "[button]"
        event.attachments = [Attachment("button", choice.id or choice.payload)]
    elif m.type == "location":
        place = f"{part.name or ''} {part.latitude}, {part.longitude}".strip()
        event.text = with_placeholder(m.type, place)
    else:
        event.text = with_placeholder(m.type[:30], part.caption)
        if m.type in MEDIA:
            event.attachments = [
                Attachment(m.type, part.id, part.url, part.mime_type, part.filename)
            ]
    return True


def _status(raw: Raw, contacts: dict[str | None, Contact]) -> Event:
    s = decoding.from_json(raw, Status)
    if s.status not in DELIVERY or not any(
        map(names.from_provider, (s.recipient_id, s.recipient_user_id))
    ):
        return ignore(CHANNEL, "Handoff has no use for this status.")
    event = _with(s.recipient_id, s.recipient_user_id, contacts)
    event.kind, event.delivery = "status", DELIVERY[s.status]
    event.message_id = event.whatsapp_id = s.id
    event.marker = short(s.biz_opaque_callback_data)
    event.error = short("; ".join(f"{p.code}: {p.title}" for p in s.errors or []))
    return event


class WhatsApp(Sender):
    via, title = "whatsapp", "WhatsApp"

    def __init__(self, settings: Settings) -> None:
        self._url = f"{settings.whatsapp_url}/{settings.whatsapp_phone_number_id}/messages"
        self._headers = {"Authorization": f"Bearer {settings.whatsapp_token}"}

    def call(self, route: Route, content: Content, intent_id: str) -> http.Call:
        if isinstance(content, str):
            content = {"type": "text", "text": {"body": self.fitting(content, LONGEST_TEXT)}}
        body = {key: value for key, value in content.items() if key not in ("to", "recipient")}
        body |= _recipient(route)
        body |= {
            "messaging_product": "whatsapp",
            "recipient_type": "individual",
            "biz_opaque_callback_data": intent_id,
        }
        return http.Call(self._url, self._headers, msgspec.json.encode(body))

    def accepted(self, body: dict[str, Any]) -> Outcome:
        contact = (body.get("contacts") or [{}])[0]
        spellings = [names.from_provider(str(contact.get(key))) for key in ("input", "wa_id")]
        found = {name.key: name for name in spellings if name}
        return sent(body["messages"][0]["id"], list(found.values()) if len(found) > 1 else None)

    def refused(self, status: int, body: dict[str, Any]) -> tuple[bool, object]:
        error = body.get("error") or {}
        code = error.get("code")
        by_code = 400 <= status < 500 and code in NOT_SENT
        return by_code or (code is None and status in (401, 403, 429)), error.get("message")


def _recipient(route: Route) -> dict[str, str]:
    for address in route.addresses:
        if names.BUSINESS_SCOPED.fullmatch(address):
            return {"recipient": address}
        if not address.endswith("@lid"):
            # With no plus sign, Meta may put the business's own country code in front.
            return {"to": "+" + address.partition("@")[0].removeprefix("+")}
    raise CannotSend("No phone number or business-scoped id is known for this customer.")
