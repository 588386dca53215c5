"""What the two direct WhatsApp channels share: chats, and messages typed on the business phone."""

import logging

from handoff import names
from handoff.channels import steering
from handoff.channels.event import PHONE, Event, ignore
from handoff.errors import BadInput
from handoff.settings import Settings

log = logging.getLogger("handoff")


def chat(channel: str, spellings: list[str | None]) -> Event:
    """An event in the chat with the customer who has all these addresses."""
    addresses = [name for name in map(names.from_provider, spellings) if name]
    if not addresses:
        raise BadInput("The message has no phone number or WhatsApp id for the customer.")
    phone = next((name for name in addresses if name.is_phone), None)
    name = phone or addresses[0]
    return Event(
        channel=channel,
        name=name,
        addresses=addresses,
        contact_id=addresses[0].given,
        phone=phone and "+" + (phone.given or "").partition("@")[0].removeprefix("+"),
    )


def from_business(event: Event, business: str | None, settings: Settings) -> Event:
    """A reply to a customer, or in the chat with oneself, perhaps a command about one."""
    own = names.from_provider(business)
    event.person = PHONE
    if own is None or own.key not in {address.key for address in event.addresses}:
        event.author = "human"
        return event
    command = steering.in_own_chat(event.text, settings.phone_region)
    if command is None:
        if steering.in_note(event.text):
            log.warning("A command from the business phone has no number that Handoff can read.")
        return ignore(event.channel, "In its own chat, Handoff reads !human or !bot with a number.")
    event.steer, event.name = command
    event.author, event.addresses = "note", [event.name._replace(given=None)]
    event.contact_id = event.contact_name = event.phone = None
    return event
