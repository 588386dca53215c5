"""Evolution API: its webhooks, and sending through it.

The webhook can hold the instance's key and megabytes of media. Only the fields named here are
ever decoded.
"""

from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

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

CHANNEL = "evolution"
LONGEST_TEXT = 65_536
GROUPS = ("@g.us", "@broadcast", "@newsletter")
DELIVERY = {
    "ERROR": "failed",
    "SERVER_ACK": "sent",
    "DELIVERY_ACK": "delivered",
    "READ": "read",
    "PLAYED": "read",
}
MEDIA = {f"{kind}Message": kind for kind in ("image", "audio", "video", "document", "sticker")} | {
    "ptvMessage": "video"
}
WRAPPERS = (
    "ephemeralMessage",
    "viewOnceMessage",
    "viewOnceMessageV2",
    "documentWithCaptionMessage",
)
CHOICES = (
    "buttonsResponseMessage",
    "templateButtonReplyMessage",
    "listResponseMessage",
    "interactiveResponseMessage",
)
NOT_MESSAGES = (
    *(
        "reactionMessage",
        "encReactionMessage",
        "protocolMessage",
        "editedMessage",
        "secretEncryptedMessage",
    ),
    *("pollUpdateMessage", "pinInChatMessage", "keepInChatMessage", "albumMessage"),
)
NOT_CONTENT = ("messageContextInfo", "senderKeyDistributionMessage")
# A payload goes to the endpoint that takes its telltale field.
ENDPOINTS = {
    "mediatype": "sendMedia",
    "audio": "sendWhatsAppAudio",
    "sticker": "sendSticker",
    "buttons": "sendButtons",
    "sections": "sendList",
    "latitude": "sendLocation",
    "contact": "sendContact",
    "values": "sendPoll",
    "language": "sendTemplate",
    "text": "sendText",
}


class Webhook(Struct):
    event: str
    instance: str | None = None
    sender: str | None = None
    data: Raw = Raw(b"null")


class Key(Struct, rename="camel"):
    id: Id
    remote_jid: str
    from_me: bool = False
    remote_jid_alt: str | None = None
    sender_pn: str | None = None
    sender_lid: str | None = None


class Long(Struct):
    """How protobuf's integers sometimes arrive."""

    low: Seconds


class Upsert(Struct, rename="camel"):
    key: Key
    message: dict[str, Raw] | None = None
    message_timestamp: Seconds | Long | None = None
    push_name: str | None = None


class Update(Struct, rename="camel"):
    key_id: Id
    remote_jid: str
    status: str | int | None = None


class Part(Struct, rename="camel"):
    text: str | None = None
    caption: str | None = None
    title: str | None = None
    name: str | None = None
    display_name: str | None = None
    mimetype: str | None = None
    file_name: str | None = None
    degrees_latitude: float | None = None
    degrees_longitude: float | None = None
    selected_display_text: str | None = None
    selected_button_id: str | None = None
    selected_id: str | None = None
    selected_row_id: str | None = None
    single_select_reply: "Part | None" = None
    body: "Part | None" = None
    message: dict[str, Raw] | None = None


def read(body: bytes, settings: Settings) -> list[Event]:
    hook = decoding.from_json(unwrap(body), Webhook)
    kind = hook.event.lower().replace("_", ".").replace("-", ".")
    if settings.evolution_instance and hook.instance not in (None, settings.evolution_instance):
        return [ignore(CHANNEL, "This is from an instance other than HANDOFF_EVOLUTION_INSTANCE.")]
    if kind not in ("messages.upsert", "send.message", "messages.update"):
        return [ignore(CHANNEL, "Handoff has no use for this kind of event.")]

    def one(raw: Raw) -> list[Event]:
        if kind == "messages.update":
            return [_status(decoding.from_json(raw, Update))]
        return [_message(decoding.from_json(raw, Upsert), kind, hook.sender, settings)]

    return readable(each(CHANNEL, listed(hook.data), one)) or [ignore(CHANNEL, "`data` is empty.")]


def _status(update: Update) -> Event:
    if update.status not in DELIVERY or not names.from_provider(update.remote_jid):
        return ignore(CHANNEL, "Handoff has no use for this status.")
    event = chat(CHANNEL, [update.remote_jid])
    event.kind, event.delivery = "status", DELIVERY[str(update.status)]
    event.message_id = event.whatsapp_id = update.key_id
    return event


def _message(m: Upsert, kind: str, business: str | None, settings: Settings) -> Event:
    key = m.key
    if key.remote_jid.endswith(GROUPS) or (
        "@" in key.remote_jid and not names.from_provider(key.remote_jid)
    ):
        return ignore(CHANNEL, "Groups, broadcasts and WhatsApp's own chats are not for the bot.")
    outgoing = key.from_me or kind == "send.message"
    # In an outgoing message, the sender's ids are the business's own.
    senders = [] if outgoing else [key.sender_pn, key.sender_lid]
    others = [key.remote_jid_alt, *senders]
    own = names.from_provider(business)
    if own and not outgoing:
        others = [
            jid for jid in others if (name := names.from_provider(jid)) and name.key != own.key
        ]
    event = chat(CHANNEL, [key.remote_jid, *others])
    event.message_id = event.whatsapp_id = key.id
    if not _describe(event, m.message or {}, key.id):
        event.kind = "reaction" if "reactionMessage" in (m.message or {}) else "seen"
        return event
    event.kind = "message"
    at = m.message_timestamp.low if isinstance(m.message_timestamp, Long) else m.message_timestamp
    event.when = Moment.second(int(at)) if at else None
    if kind == "send.message":
        event.author = "bot"  # sent through the API, never typed on the phone
    elif outgoing:
        return from_business(event, business, settings)
    else:
        event.author, event.contact_name = "customer", short(m.push_name)
    return event


def _describe(event: Event, parts: dict[str, Raw], message_id: str) -> bool:
    """False for what is not a new message."""
    for wrapper in WRAPPERS:
        if wrapper in parts:
            parts = parts | (_part(parts[wrapper]).message or {})
    kinds = [k for k in parts if "Message" in k]
    kinds = [
        k
        for k in kinds
        if k not in (*WRAPPERS, *NOT_CONTENT) and bytes(memoryview(parts[k])[:4]) != b"null"
    ]
    text = _text(parts, "conversation")
    if any(k in NOT_MESSAGES for k in kinds) or not (text or kinds):
        return False
    kind = kinds[0] if kinds else ""
    part = _part(parts[kind]) if kind else Part()
    if kind in MEDIA:
        transcript = _text(parts, "speechToText")
        event.text = transcript or with_placeholder(MEDIA[kind], part.caption)
        url = _text(parts, "mediaUrl")
        event.attachments = [
            Attachment(MEDIA[kind], message_id, url, part.mimetype, part.file_name)
        ]
    elif kind in CHOICES:
        event.text = (
            part.selected_display_text or part.title or (part.body and part.body.text) or "[button]"
        )
        row = part.single_select_reply or part
        event.attachments = [
            Attachment("button", part.selected_button_id or part.selected_id or row.selected_row_id)
        ]
    elif part.degrees_latitude is not None:
        place = f"{part.name or ''} {part.degrees_latitude}, {part.degrees_longitude}".strip()
        event.text = with_placeholder("location", place)
    else:
        about = part.name or part.display_name or part.title
        event.text = text or part.text or with_placeholder(kind.partition("Message")[0][:30], about)
    return True


def _text(parts: dict[str, Raw], name: str) -> str | None:
    return decoding.from_json(parts[name], str | None) if name in parts else None  # type: ignore[arg-type]


def _part(raw: Raw) -> Part:
    """A shape that we do not know is still a message, and a person's still takes over."""
    try:
        return decoding.from_json(raw, Part)
    except BadInput:
        return Part()


class Evolution(Sender):
    via, title = "evolution", "Evolution"

    def __init__(self, settings: Settings) -> None:
        self._url = settings.evolution_url
        self._instance = quote(settings.evolution_instance, safe="")
        self._headers = {"apikey": settings.evolution_key}

    def _call(self, path: str, body: bytes | None = None) -> http.Call:
        return http.Call(f"{self._url}/{path}/{self._instance}", self._headers, body)

    def connection_state(self) -> http.Call:
        return self._call("instance/connectionState")

    def call(self, route: Route, content: Content, intent_id: str) -> http.Call:
        body = (
            {"text": self.fitting(content, LONGEST_TEXT)} if isinstance(content, str) else content
        )
        endpoint = next((name for field, name in ENDPOINTS.items() if field in body), None)
        if endpoint is None:
            raise CannotSend(f"`payload` for Evolution needs one of: {', '.join(ENDPOINTS)}.")
        if body.get("delay"):
            raise CannotSend(
                "Leave `delay` out of `payload`: Evolution would wait after the gate had decided."
            )
        number = next((a for a in route.addresses if not names.BUSINESS_SCOPED.fullmatch(a)), None)
        if number is None:
            raise CannotSend("No phone number or WhatsApp id is known for this customer.")
        return self._call(
            f"message/{endpoint}", msgspec.json.encode({**body, "number": number.removeprefix("+")})
        )

    def accepted(self, body: dict[str, Any]) -> Outcome:
        return sent(body["key"]["id"])

    def refused(self, status: int, body: dict[str, Any]) -> tuple[bool, object]:
        said = (body.get("response") or {}).get("message")
        # Any other 400 can also mean that the message left and a database write then failed.
        if (
            status == 400
            and isinstance(said, list)
            and any(isinstance(item, dict) and item.get("exists") is False for item in said)
        ):
            return True, "that number is not on WhatsApp"
        unlicensed = status == 503 and "LICENSE_REQUIRED" in str(body)
        return unlicensed or status in (401, 403, 404, 429), said or body.get("error")
