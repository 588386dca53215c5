"""What the calls answer. The OpenAPI document is generated from these types."""

from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from storage import records

T = TypeVar("T")


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(round(at, 3), UTC)


def maybe_moment(at: float | None) -> datetime | None:
    return None if at is None else moment(at)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Contact(Struct):
    id: str | int | None
    name: str | None
    phone: str | None

    @classmethod
    def of(cls, c: records.Conversation) -> "Contact | None":
        if not (c.contact_id or c.contact_name or c.phone):
            return None
        numbered = c.kind == "chatwoot" and c.contact_id
        return cls(int(numbered) if numbered else c.contact_id, c.contact_name, c.phone)


class Attachment(Struct, omit_defaults=True):
    """`url` or `id` is what a workflow needs to fetch it; for a button, `id` is the choice."""

    type: str
    id: str | None = None
    url: str | None = None
    mime_type: str | None = None
    filename: str | None = None


class CustomerMessage(Struct):
    id: str
    text: str
    attachments: list[Attachment]
    at: datetime

    @classmethod
    def of(cls, message: records.Message) -> "CustomerMessage":
        attachments = _attachments(message.attachments) if message.attachments else []
        return cls(message.message_id, message.text, attachments, moment(message.at))


_attachments = msgspec.json.Decoder(list[Attachment]).decode


class Handback(Struct):
    text: str
    summary: str
    task_state: Any
    unanswered: list[CustomerMessage]
    owner: str | None
    cause: str
    at: datetime


class Intent(Struct):
    intent_id: str
    conversation: str
    owner_epoch: int
    actor: str
    owner: str | None
    state: str
    text: str
    input_ids: list[str]
    via: str | None
    provider_message_id: str | None
    delivery: str | None
    detail: str | None
    claimed_at: datetime
    settled_at: datetime | None

    @classmethod
    def of(cls, intent: records.Intent) -> "Intent":
        return cls(
            intent.intent_id,
            intent.conversation,
            intent.owner_epoch,
            intent.actor,
            intent.owner,
            intent.state,
            intent.text,
            msgspec.json.decode(intent.input_ids),
            intent.via,
            intent.provider_message_id,
            intent.delivery,
            intent.error,
            moment(intent.claimed_at),
            maybe_moment(intent.settled_at),
        )


class Decision(Struct):
    ok: bool
    reason: str | None
    message: str
    bot_may_reply: bool
    conversation: str | None = None
    mode: str | None = None
    owner: str | None = None
    epoch: int | None = None
    revision: int | None = None
    ttl: int = -2
    expires_at: datetime | None = None
    unresolved_sends: list[Intent] = []
    handback: Handback | None = None
    # Only where they apply:
    held_as: str | UnsetType = UNSET
    ticket: str | UnsetType = UNSET
    intent: Intent | UnsetType | None = UNSET
    intents: list[Intent] | UnsetType = UNSET
    author: str | UnsetType = UNSET
    contact: Contact | UnsetType | None = UNSET
    inbox_id: int | UnsetType | None = UNSET
    inputs: list[CustomerMessage] | UnsetType = UNSET
    text: str | UnsetType = UNSET
    dry_run: bool | UnsetType = UNSET


class Received(Struct):
    """All that an `events` key is told."""

    received: bool = True
    bot_may_reply: bool = False


class Listed(Struct):
    """A name with its own hold. /v1/check also looks at the names linked to it."""

    conversation: str
    mode: str
    owner: str | None
    owner_name: str | None
    reason: str | None
    epoch: int
    revision: int
    ttl: int
    expires_at: datetime | None
    on_expiry: str | None
    held_since: datetime | None
    contact: Contact | None


class Entry(Struct):
    id: int
    at: datetime
    conversation: str
    type: str
    mode: str
    owner: str | None
    epoch: int
    requested_by: str | None
    reason: str | None
    intent_id: str | None
    text: str | None

    @classmethod
    def of(cls, entry: records.Entry) -> "Entry":
        fields = msgspec.structs.asdict(entry)
        fields["at"] = moment(entry.at)
        return cls(**fields)


class Delivery(Struct):
    target: str
    state: str
    attempts: int
    detail: str | None


class Alert(Struct):
    id: str
    type: str
    conversation: str
    at: datetime
    mode: str
    owner: str | None
    epoch: int
    expires_at: datetime | None
    customer_waiting: bool
    contact: Contact | None
    reason: str | None
    intent_id: str | None
    text: str
    deliveries: list[Delivery] | UnsetType = UNSET

    @classmethod
    def of(cls, alert: records.Alert) -> "Alert":
        return cls(
            alert.alert_id,
            alert.type,
            alert.conversation,
            moment(alert.at),
            alert.mode,
            alert.owner,
            alert.epoch,
            maybe_moment(alert.expires_at),
            bool(alert.customer_waiting),
            msgspec.json.decode(alert.contact, type=Contact) if alert.contact else None,
            alert.reason,
            alert.intent_id,
            alert.text or "The text of this alert has been erased.",
        )


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None


class Health(Struct):
    ok: bool
    last_sweep_age: float


class Error(Struct):
    code: str
    message: str


class Failed(Struct, kw_only=True):
    ok: bool = False
    bot_may_reply: bool = False
    error: Error
