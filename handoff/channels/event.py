"""The one event type that every channel translates its webhooks into."""

import logging
from collections.abc import Callable, Iterable
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Raw, Struct

from handoff import decoding
from handoff.channels.steering import Steer
from handoff.errors import BadInput, TooLarge
from handoff.inputs import LONGEST_TEXT
from handoff.names import Name
from handoff.outputs import Attachment, to_json
from handoff.rules.ownership import Moment, Person
from storage.records import Message

T = TypeVar("T")

log = logging.getLogger("handoff")

MOST_EVENTS = 1000
PHONE = Person("phone")

Id = Annotated[str, Meta(min_length=1, max_length=300)]
Number = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(ge=0, le=2**35)]


class Event(Struct, kw_only=True):
    channel: str
    # `seen` only tells us who the customer is, and which labels the conversation has.
    kind: Literal["message", "reaction", "typing", "resolved", "released", "status", "seen"] = (
        "seen"
    )
    name: Name | None = None  # None for an event to ignore
    ignored: str = ""  # and why
    addresses: list[Name] = []  # all are this customer's; replies go to the first
    author: str = "none"
    person: Person | None = None
    when: Moment | None = None

    message_id: str | None = None
    whatsapp_id: str | None = None
    text: str = ""
    attachments: list[Attachment] = []
    steer: Steer | None = None

    marker: str | None = None  # an intent id of ours, echoed
    delivery: str | None = None
    error: str | None = None

    contact_id: str | None = None
    contact_name: str | None = None
    phone: str | None = None
    inbox_id: int | None = None
    inbox_type: str | None = None
    labels: list[str] | None = None
    labels_at: float | None = None

    def moment(self, now: float) -> Moment:
        return self.when or Moment.exactly(now)

    def time(self, now: float) -> float:
        """The best single guess: within one second, messages keep the order they arrived in."""
        when = self.moment(now)
        return min(max(now, when.earliest), when.latest)

    def id_in(self, via: str | None) -> str | None:
        """The id that the provider `via` has for this message, if the event tells."""
        if via == "chatwoot":
            return self.message_id if self.channel == via else None
        return self.whatsapp_id if via else None

    @property
    def key(self) -> str:
        if self.message_id == self.whatsapp_id:
            return whatsapp_key(self.whatsapp_id)
        return message_key(self.name.key if self.name else "", self.message_id)

    def message(self, conversation: str, now: float) -> Message:
        mirrored = self.whatsapp_id not in (None, self.message_id)
        return Message(
            conversation=conversation,
            key=self.key,
            twin=whatsapp_key(self.whatsapp_id) if mirrored else None,
            message_id=self.message_id or "",
            author=self.author,
            at=self.time(now),
            received_at=now,
            text=self.text[:LONGEST_TEXT],
            attachments=to_json(self.attachments) if self.attachments else None,
            name=self.person.name if self.person else None,
        )


def message_key(conversation: str, message_id: str | None) -> str:
    return f"{conversation}/{message_id}"


def whatsapp_key(whatsapp_id: str | None) -> str:
    return f"whatsapp/{whatsapp_id}"


def ignore(channel: str, why: str) -> Event:
    return Event(channel=channel, ignored=why)


def short(text: str | None) -> str | None:
    """A name or a provider's complaint, cut to size."""
    return " ".join(text[:300].split()) or None if text else None


def with_placeholder(kind: str, caption: str | None) -> str:
    """How every channel shows media as text."""
    return f"[{kind}] {caption or ''}".strip()


class _Item(Struct):
    """The item of n8n's Webhook node, with the provider's webhook in `body`."""

    headers: Raw = Raw()
    body: Raw = Raw()


def unwrap(body: bytes) -> Raw:
    whole = decoding.from_json(body, Raw)
    if _is_list(whole):
        return whole
    item = decoding.from_json(whole, _Item)
    return item.body if item.body and item.headers else whole


def each(
    channel: str, entries: Iterable[Raw], read: Callable[[Raw], Iterable[Event]]
) -> list[Event]:
    """One bad entry does not lose the rest of a batch."""
    events: list[Event] = []
    for count, entry in enumerate(entries):
        try:
            events += read(entry)
        except BadInput as error:
            log.warning("Skipped an unreadable entry in a batch from %s", channel)
            events.append(Event(channel=channel, ignored=str(error), error="unreadable"))
        if max(count + 1, len(events)) > MOST_EVENTS:
            raise TooLarge(f"A batch may hold up to {MOST_EVENTS} updates.")
    return events


def readable(events: list[Event]) -> list[Event]:
    """A batch with nothing readable in it is a malformed body."""
    if events and all(event.name is None and event.error for event in events):
        raise BadInput(events[0].ignored)
    return events


def listed(body: Raw) -> list[Raw]:
    return decoding.from_json(body, list[Raw]) if _is_list(body) else [body]


def _is_list(body: Raw) -> bool:
    return memoryview(body)[0] == ord("[")
