"""Chooses the provider and the address that a reply leaves by."""

from handoff.channels.sender import Route, Sender
from handoff.errors import CannotSend
from handoff.rules.view import View
from handoff.tickets import Ticket

SETTINGS = {
    "chatwoot": "HANDOFF_CHATWOOT_URL and HANDOFF_CHATWOOT_TOKEN",
    "whatsapp": "HANDOFF_WHATSAPP_TOKEN and HANDOFF_WHATSAPP_PHONE_NUMBER_ID",
    "evolution": "HANDOFF_EVOLUTION_URL, HANDOFF_EVOLUTION_KEY and HANDOFF_EVOLUTION_INSTANCE",
}
OWN_NODE = "send it with your own node between /v1/claim and /v1/complete"


def choose(
    senders: dict[str, Sender], view: View, ticket: Ticket, via: str | None
) -> tuple[Sender, Route]:
    c = view.own
    way = (
        via or ("chatwoot" if c.kind == "chatwoot" else ticket.via or c.via) or _only(senders, view)
    )
    if way not in SETTINGS:
        raise CannotSend(f"Handoff cannot send in this channel. Give `via`, or {OWN_NODE}.")
    if way not in senders:
        raise CannotSend(
            f"No provider is configured for {way}. Set {SETTINGS[way]}, give another `via`, "
            f"or {OWN_NODE}."
        )
    rows = [c, *[row for row in view.linked if row.kind == "address"]]
    # As the provider gave it comes first; our own spelling is the last resort.
    from_event = [ticket.recipient] if ticket.via else []
    addresses = [*from_event, *[row.recipient for row in rows], ticket.recipient]
    addresses += [row.name for row in rows if row.kind == "address"]
    chatwoot = c.name if c.kind == "chatwoot" else c.chatwoot
    return senders[way], Route(chatwoot, c.inbox_type, [a for a in addresses if a])


def _only(senders: dict[str, Sender], view: View) -> str | None:
    """For an address that no event has come from."""
    if view.own.kind != "address":
        return None
    direct = [via for via in senders if via != "chatwoot"]
    if len(direct) > 1:
        raise CannotSend("`via` is missing. Say whether to send by whatsapp or by evolution.")
    return direct[0] if direct else "whatsapp"
