"""Webhook bodies as Chatwoot, the WhatsApp Cloud API and Evolution post them.

`at` is the event's own time in epoch seconds and defaults to now. Ids default to fresh ones.
"""

import itertools
import json
import time
from datetime import UTC, datetime
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "samples" / "chatwoot"
PHONE = "+12025550143"
BUSINESS_PHONE = "15550100000"
PHONE_NUMBER_ID = "800001"
INSTANCE = "shop"
EVOLUTION_KEY = "evolution-instance-token"
MESSAGE_TYPES = ["incoming", "outgoing", "activity", "template"]

# Rising, because Chatwoot's message ids do and its list is paged by them.
fresh_id = itertools.count(100_000).__next__


def iso(at):
    moment = datetime.fromtimestamp(at, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _or_now(at):
    return time.time() if at is None else at


# Chatwoot


def sample(name):
    """A sample as stored, by the start of its file name: `sample("04")`."""
    (path,) = SAMPLES.glob(f"{name}*")
    return json.loads(path.read_text())


def chatwoot(
    name,
    *,
    at=None,
    id=None,
    text=None,
    account=3,
    conversation=42,
    inbox=None,
    user=None,
    labels=(),
    status=None,
    **fields,
):
    """Any sample, restamped. It keeps the sample's customer unless `phone` or `contact` is given.

    `phone` may be None; `contact_source_id` is the customer's id at the provider. Other `fields`,
    such as `source_id` or `content_attributes`, replace the body's own.
    """
    body, at = sample(name), _or_now(at)
    chat = body.get("conversation", body)
    chat.update(id=conversation, labels=list(labels), status=status or chat["status"])
    chat.update(updated_at=at, timestamp=int(at), last_activity_at=int(at))
    chat["inbox_id"] = chat["contact_inbox"]["inbox_id"] = inbox or chat["inbox_id"]
    for holder in (body, chat):
        if "account" in holder:
            holder["account"]["id"] = account
    for latest in chat["messages"]:
        latest.update(account_id=account, conversation_id=conversation, inbox_id=chat["inbox_id"])
    _set_customer(body, chat, fields)
    if user is not None:
        body["user" if "user" in body else "sender"]["id"] = user
    if "message_type" in body:
        _set_message(body, at, id or fresh_id(), text, fields)
    return body | fields


def _set_customer(body, chat, fields):
    customer, link = chat["meta"]["sender"], chat["contact_inbox"]
    if "phone" in fields:
        customer["phone_number"] = phone = fields.pop("phone")
        if chat["channel"] == "Channel::Whatsapp":
            link["source_id"] = digits(phone) if phone else f"US.{10**18 + chat['id']}"
        else:
            customer["identifier"] = jid(phone) if phone else None
        # Another number is another contact, or tests would link customers by accident.
        if phone != PHONE:
            customer["id"] = int(digits(phone)[-9:]) if phone else 10**9 + chat["id"]
    customer["id"] = link["contact_id"] = fields.pop("contact", customer["id"])
    link["source_id"] = fields.pop("contact_source_id", link["source_id"])
    copies = [m["sender"] for m in chat["messages"] if m["message_type"] == 0]
    if body.get("message_type") == "incoming":
        copies.append(body["sender"])
    for copy in copies:
        copy.update({key: customer[key] for key in ("id", "phone_number", "identifier")})


def _set_message(body, at, id, text, fields):
    chat, sample_id = body["conversation"], body["id"]
    body.update(id=id, created_at=iso(at), content=body["content"] if text is None else text)
    body["inbox"]["id"] = chat["inbox_id"]
    if body["source_id"]:
        body["source_id"] = body["source_id"].replace(str(sample_id), str(id))
    body.update(fields)
    for attachment in body.get("attachments", []):
        attachment["message_id"] = id
    for latest in chat["messages"]:
        if latest["id"] == sample_id:
            latest.update(
                {k: body[k] for k in ("id", "content", "source_id", "content_attributes")}
            )
            latest.update(created_at=int(at), updated_at=iso(at))
            if body["sender"] and "sender" in latest:
                latest["sender_id"] = latest["sender"]["id"] = body["sender"]["id"]


def customer_message(text=None, **options):
    return chatwoot("01", text=text, **options)


def agent_reply(text=None, **options):
    """From user 5 unless `user` says otherwise."""
    return chatwoot("04", text=text, **options)


def note(text=None, **options):
    return chatwoot("05", text=text, **options)


def bot_reply(text=None, **options):
    """From agent bot 2, with no marker unless `content_attributes` gives one."""
    return chatwoot("06", text=text, **{"content_attributes": {}, **options})


def typing(on=True, private=False, **options):
    return chatwoot(str(27 + 2 * (not on) + private), **options)


def status_change(status, previous="open", **options):
    """The `conversation_updated` that carries the transition."""
    return _updated("status", previous, status, status=status, **options)


def resolve(**options):
    """The `conversation_status_changed` of an account webhook, which names no transition."""
    return chatwoot("22", status="resolved", **options)


def label_change(labels, previous=(), **options):
    return _updated("label_list", list(previous), list(labels), labels=labels, **options)


def _updated(column, previous, current, **options):
    change = {column: {"previous_value": previous, "current_value": current}}
    return chatwoot("23", changed_attributes=[change], **options)


# WhatsApp Cloud API


def digits(phone):
    return "".join(filter(str.isdigit, phone))


def whatsapp_message(
    text="hello", *, at=None, id=None, phone=PHONE, user_id=None, number_id=None, **fields
):
    """`fields` make other kinds: `type="audio", audio={...}`. `phone` may be None."""
    wa_id = phone and digits(phone)
    message = _whatsapp(text, at, id, {"from": wa_id, "from_user_id": user_id, **fields})
    contact = _present({"profile": {"name": "Marta Reyes"}, "wa_id": wa_id, "user_id": user_id})
    return _envelope("messages", number_id, contacts=[contact], messages=[message])


def whatsapp_echo(
    text="I will take this one.",
    *,
    at=None,
    id=None,
    phone=PHONE,
    user_id=None,
    number_id=None,
    **fields,
):
    """A person's reply from the Business app."""
    ends = {"from": BUSINESS_PHONE, "to": phone and digits(phone), "to_user_id": user_id}
    echo = _whatsapp(text, at, id, ends | fields)
    return _envelope("smb_message_echoes", number_id, message_echoes=[echo])


def whatsapp_status(
    id, status="delivered", *, at=None, phone=PHONE, intent=None, code=131047, number_id=None
):
    """`intent` is the send's `biz_opaque_callback_data`; `code` applies to `failed`."""
    error = {"code": code, "title": "Not delivered", "error_data": {"details": "Not delivered."}}
    entry = {
        "id": id,
        "status": status,
        "timestamp": str(int(_or_now(at))),
        "recipient_id": phone and digits(phone),
        "biz_opaque_callback_data": intent,
        "errors": [error] if status == "failed" else None,
    }
    return _envelope("messages", number_id, statuses=[_present(entry)])


def whatsapp_batch(*bodies):
    """Several webhooks in one delivery."""
    return bodies[0] | {"entry": [entry for body in bodies for entry in body["entry"]]}


def _whatsapp(text, at, id, fields):
    message = {"id": id or f"wamid.{fresh_id()}", "timestamp": str(int(_or_now(at)))}
    if fields.get("type", "text") == "text":
        message |= {"type": "text", "text": {"body": text}}
    return _present(message | fields)


def _envelope(field, number_id, **arrays):
    number = {
        "display_phone_number": BUSINESS_PHONE,
        "phone_number_id": number_id or PHONE_NUMBER_ID,
    }
    value = {"messaging_product": "whatsapp", "metadata": number, **arrays}
    entry = {"id": "900001", "changes": [{"field": field, "value": value}]}
    return {"object": "whatsapp_business_account", "entry": [entry]}


def _present(fields):
    return {key: value for key, value in fields.items() if value is not None}


# Evolution API


def jid(phone):
    return phone if "@" in phone else f"{digits(phone)}@s.whatsapp.net"


def evolution_message(
    text="hello",
    *,
    at=None,
    id=None,
    phone=PHONE,
    from_me=False,
    alt=None,
    instance=INSTANCE,
    event="messages.upsert",
    **data,
):
    """`phone` is a number or any JID, `alt` its `remoteJidAlt`; `data` replaces fields of data."""
    at = _or_now(at)
    key = {"remoteJid": jid(phone), "fromMe": from_me, "id": id or f"3A{fresh_id():018}"}
    return {
        "event": event,
        "instance": instance,
        "sender": jid(BUSINESS_PHONE),
        "apikey": EVOLUTION_KEY,
        # Local time with a false Z, as the real one sends.
        "date_time": iso(at - 3 * 3600),
        "server_url": "https://evo.example",
        "destination": "https://hook.example",
        "data": {
            "key": _present(key | {"remoteJidAlt": alt}),
            "pushName": "Shop" if from_me else "Marta Reyes",
            "status": "SERVER_ACK" if from_me else "DELIVERY_ACK",
            "message": {"conversation": text},
            "messageType": "conversation",
            "messageTimestamp": int(at),
            "instanceId": "5b0c7a52-0000-4000-8000-000000000001",
            "source": "ios",
            **data,
        },
    }


def evolution_phone_reply(text="I will take this one.", **options):
    return evolution_message(text, from_me=True, **options)


def evolution_send(text, *, id=None, **options):
    """The echo of a message sent through the API."""
    options = {"event": "send.message", "status": "PENDING", "source": "web", **options}
    return evolution_message(text, id=id or f"3EB0{fresh_id():018}", from_me=True, **options)
