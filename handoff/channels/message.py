"""Any other channel, as the workflow describes it."""

from handoff import inputs
from handoff.channels import steering
from handoff.channels.event import Event
from handoff.names import Name
from handoff.rules.ownership import Person


def read(given: inputs.MessageEvent, name: Name) -> Event:
    by_person = given.author in ("human", "note")
    return Event(
        channel=f"message:{name.key.partition(':')[0]}" if name.kind == "other" else "message",
        kind="message",
        name=name,
        addresses=[name] if name.kind == "address" else [],
        phone=name.key if name.is_phone else None,
        author=given.author,
        person=Person(given.owner or "human") if by_person else None,
        message_id=given.message_id,
        text=given.text or "",
        steer=steering.in_note(given.text or "") if given.author == "note" else None,
    )
