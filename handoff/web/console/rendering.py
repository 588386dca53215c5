"""The template engine, and the few ways in which the console writes values."""

import re
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode, urlsplit

import jinja2
import phonenumbers
from flask import Response
from msgspec.structs import replace

from handoff import outputs, wording
from handoff.rules import ownership
from handoff.settings import Settings
from handoff.web.console import timeline
from storage.records import Conversation

# These would turn the console's own words around, past the end of the customer's.
DIRECTION_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")
CHANNELS = {
    "chatwoot": "Chatwoot",
    "whatsapp": "WhatsApp Cloud API",
    "evolution": "Evolution API",
    "message": "your own channel",
}


def html(template: str, values: dict[str, Any], status: int = 200) -> Response:
    page = _engine().get_template(f"{template}.html").render(values)
    return Response(page, status, mimetype="text/html")


def chatwoot_url(settings: Settings) -> str:
    """As a browser reaches it, less any user name and password."""
    url = urlsplit(settings.chatwoot_public_url or settings.chatwoot_url)
    default_port = ":443" if url.scheme == "https" else ":80"
    host = url.netloc.rpartition("@")[2].lower().removesuffix(default_port)
    return f"{url.scheme}://{host}{url.path}" if host else ""


def chatwoot_origin(settings: Settings) -> str:
    return "/".join(chatwoot_url(settings).split("/")[:3])


def plain(text: str | None, most: int = 200) -> str:
    text = text or ""
    return DIRECTION_CONTROLS.sub("", text if len(text) <= most else text[:most] + "…")


def phone(name: str) -> str:
    try:
        number = phonenumbers.parse(name) if name.startswith("+") else None
    except phonenumbers.NumberParseException:
        return name
    style = phonenumbers.PhoneNumberFormat.INTERNATIONAL
    return phonenumbers.format_number(number, style) if number else name


def customer(c: Conversation) -> str:
    return plain(c.contact_name, 80).strip() or phone(c.phone or c.name)


def person(c: Conversation, owner: str | None = None, name: str | None = None) -> str:
    """The conversation's owner, or an earlier one."""
    return plain(wording.owner(replace(c, owner=owner, owner_name=name) if owner else c), 80)


def moment(at: float | datetime) -> datetime:
    return at if isinstance(at, datetime) else outputs.moment(at)


def link(name: str) -> str:
    return "conversation?" + urlencode({"name": name}, safe=":")


def channel(via: str) -> str:
    return CHANNELS.get(via, via)


@cache
def _engine() -> jinja2.Environment:
    """Made at the first page, so a Handoff whose console nobody opens does not pay for it."""
    engine = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (plain, phone, customer, person, moment, link, channel, wording.span)
    engine.filters |= {function.__name__: function for function in filters}
    engine.globals |= {
        "chatwoot_url": chatwoot_url,
        "on_expiry": ownership.on_expiry,
        "owned": ownership.owned,
        "timeline": timeline.of,
    }
    return engine
