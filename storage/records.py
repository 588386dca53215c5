"""One frozen record per table, with its fields in column order. Times are epoch seconds."""

from typing import ClassVar

from msgspec import Struct


class Record(Struct, frozen=True, gc=False):
    table: ClassVar[str]


class Header(Record, frozen=True):
    """The one row that describes the store itself. Every transaction starts by reading it."""

    table: ClassVar[str] = "header"
    secret: str  # signs tickets and console cookies
    first_epoch: int  # the epoch of a conversation with no row; a restore raises it
    swept_at: float
    swept_steady: float  # the monotonic clock at that moment, to notice a clock that is set
    id: int = 0


class Conversation(Record, frozen=True):
    table: ClassVar[str] = "conversations"
    name: str
    kind: str  # chatwoot, address or other
    customer: str  # shared by all the names that events have linked
    created_at: float
    epoch: int
    revision: int = 0

    # The hold.
    mode: str = "bot"
    owner: str | None = None
    owner_name: str | None = None
    reason: str | None = None
    held_at: float | None = None
    ttl: int = -1  # the lease's own length
    expires_at: float | None = None
    on_expiry: str | None = None
    requested_at: float | None = None  # set while a person is wanted and none has answered
    confirming_since: float | None = None  # set from a handoff until the mode is human
    parting: str | None = None  # the intent id of the ticket that asked for the person
    parted: str | None = None  # the intent that was claimed as its parting message
    label: str | None = None
    handback_id: int | None = None

    # Deadlines for the sweep; due_at is the earliest of them and expires_at.
    warn_at: float | None = None
    remind_at: float | None = None
    reminders: int = 0
    due_at: float | None = None

    # The newest of each kind of thing, by its own time, to put late events in order.
    acted_at: float = 0  # a reply, lock, request or command
    released_at: float = 0
    returned_at: float = 0  # the bot got the conversation back
    customer_at: float = 0
    labels_at: float = 0

    heard_at: float = 0  # when the customer's last message reached us
    turns: int = 0  # bot replies since turns_since
    turns_since: float = 0

    # What events have told us about the customer and the way back to them.
    contact_id: str | None = None
    contact_name: str | None = None
    phone: str | None = None
    inbox_id: int | None = None
    inbox_type: str | None = None
    via: str | None = None
    recipient: str | None = None
    chatwoot: str | None = None  # its own name, or an address's latest Chatwoot conversation
    id: int = 0


class Message(Record, frozen=True):
    table: ClassVar[str] = "messages"
    conversation: str
    key: str  # stops duplicates
    twin: str | None  # the key that the same message has in another channel
    message_id: str
    author: str
    at: float
    received_at: float
    text: str = ""
    attachments: str | None = None  # JSON
    name: str | None = None  # who wrote it, for people
    answered_by: str | None = None
    taken: int = 0  # a workflow has had its decision
    waiting: int = 0  # part of a burst that no job has been given yet
    due_at: float | None = None  # when it counts as dropped
    id: int = 0


class Intent(Record, frozen=True):
    table: ClassVar[str] = "intents"
    conversation: str
    intent_id: str
    owner_epoch: int
    actor: str
    owner: str | None
    state: str
    text: str
    fingerprint: str
    input_ids: str  # JSON
    via: str | None  # None when the workflow sends with its own node
    claimed_at: float
    lease_until: float
    settled_at: float | None = None
    provider_message_id: str | None = None
    error: str | None = None
    retryable: int = 0
    delivery: str | None = None
    echoes: str = ""  # the channels that have echoed it
    id: int = 0


class Handback(Record, frozen=True):
    table: ClassVar[str] = "handbacks"
    conversation: str
    at: float
    cause: str
    owner: str | None
    summary: str
    task_state: str | None  # JSON
    unanswered: str  # JSON
    replied_at: float
    id: int = 0


class Entry(Record, frozen=True):
    table: ClassVar[str] = "history"
    conversation: str
    at: float
    type: str
    mode: str
    owner: str | None
    epoch: int
    requested_by: str | None = None
    reason: str | None = None
    intent_id: str | None = None
    text: str | None = None
    id: int = 0


class Alert(Record, frozen=True):
    table: ClassVar[str] = "alerts"
    alert_id: str
    type: str
    conversation: str
    at: float
    mode: str
    owner: str | None
    epoch: int
    expires_at: float | None
    customer_waiting: int
    contact: str | None  # JSON
    reason: str | None
    intent_id: str | None
    text: str
    id: int = 0


class Delivery(Record, frozen=True):
    """One alert on its way to one target."""

    table: ClassVar[str] = "deliveries"
    alert: int
    target: str
    chatwoot: str | None  # the conversation that gets the note, or is opened
    due_at: float
    state: str = "pending"
    attempts: int = 0
    error: str | None = None
    id: int = 0


class Key(Record, frozen=True):
    table: ClassVar[str] = "keys"
    name: str
    role: str
    digest: str
    created_at: float
    id: int = 0
