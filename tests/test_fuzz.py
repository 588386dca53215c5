"""Seeded damage to real webhooks. Whatever comes, the answer is never a 500."""

import json
import os
import random

import pytest

from handoff.usecases import retention
from tests.support import webhooks

ROUNDS = 20_000 if os.environ.get("HANDOFF_TEST_SOAK") else 250
NUMBERS = [0, -1, 1.5, 2**31, 2**53, 2**63, 10**30, 10**400, 1e308, -1e308, 1e-320]
TEXTS = [
    *["", " ", "\0", "a\0b", "\ud800", "x\udfff", "\U0001f600", "²", "٤٢", "\r\n", "x" * 5000],
    *["nan", "inf", "-1", "1e999", "9" * 30, "9" * 5000, "null", "undefined", "{", "%s", "{{ x }}"],
    *["@", "@lid", "1@lid", "1@g.us", ":@s.whatsapp.net", "+", "+0", "BR.", "3:42", "WAID:"],
    *["0000-00-00T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"],
    *[
        "1969-12-31T23:59:59Z",
        "2027-01-15",
        "2027-01-15 08:00:00 UTC",
        "#bot",
        "#human 9999999999h",
    ],
]
SHAPES = [None, True, False, [], {}, [None], [[]], [{}], {"id": None}, {"low": -1, "high": 2**40}]
JUNK = [*NUMBERS, *map(str, NUMBERS), *TEXTS, *SHAPES]


def chatwoot_bodies(at):
    names = [path.name for path in sorted(webhooks.SAMPLES.glob("[0-2]*.json"))]
    return [
        *[webhooks.chatwoot(name, at=at) for name in names],
        webhooks.status_change("resolved", at=at),
        webhooks.label_change(["vip"], at=at),
    ]


def whatsapp_bodies(at):
    others = {
        "audio": {"id": "1", "mime_type": "audio/ogg", "voice": True},
        "image": {"id": "1", "mime_type": "image/jpeg", "caption": "This one"},
        "location": {"latitude": 1.5, "longitude": 2.5, "name": "Home", "address": "1 Quay"},
        "interactive": {"type": "button_reply", "button_reply": {"id": "y", "title": "Yes"}},
        "button": {"text": "Yes", "payload": "y"},
        "contacts": [{"name": {"formatted_name": "Ana"}, "phones": [{"phone": "+1"}]}],
        "system": {"type": "user_changed_number", "wa_id": "12025550144", "body": "Changed"},
    }
    return [
        webhooks.whatsapp_message(at=at, user_id="US.1234567890"),
        *[webhooks.whatsapp_message(at=at, type=kind, **{kind: v}) for kind, v in others.items()],
        webhooks.whatsapp_echo(at=at),
        webhooks.whatsapp_status("wamid.1", "failed", at=at, intent="i"),
        webhooks.whatsapp_batch(webhooks.whatsapp_message(at=at), webhooks.whatsapp_echo(at=at)),
    ]


def evolution_bodies(at):
    others = [
        {"extendedTextMessage": {"text": "Hello"}},
        {"imageMessage": {"caption": "This one", "mimetype": "image/jpeg"}, "base64": "AAAA"},
        {"audioMessage": {"seconds": 3}, "speechToText": "Hello", "mediaUrl": "https://m.example"},
        {"ephemeralMessage": {"message": {"conversation": "Hello"}}},
        {"locationMessage": {"degreesLatitude": 1.5, "degreesLongitude": 2.5, "name": "Home"}},
        {"listResponseMessage": {"title": "Yes", "singleSelectReply": {"selectedRowId": "y"}}},
    ]
    receipt = {"keyId": "1", "remoteJid": webhooks.jid(webhooks.PHONE), "fromMe": True}
    return [
        webhooks.evolution_message(at=at, phone="123456@lid", alt=webhooks.jid(webhooks.PHONE)),
        *[webhooks.evolution_message(at=at, message=m, messageType=next(iter(m))) for m in others],
        webhooks.evolution_phone_reply(at=at),
        webhooks.evolution_send("Hello", at=at),
        webhooks.evolution_message(at=at, event="messages.update", status="ERROR", **receipt),
    ]


def message_bodies(at):
    body = {"conversation": "telegram:1", "text": "Hello", "owner": "ana", "dry_run": False}
    authors = ["customer", "human", "bot", "note"]
    return [body | {"author": each, "message_id": webhooks.fresh_id()} for each in authors]


BODIES = {
    "chatwoot": chatwoot_bodies,
    "whatsapp": whatsapp_bodies,
    "evolution": evolution_bodies,
    "message": message_bodies,
}


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def damaged(body, dice):
    holder = [body]
    # One change in every 25 places, since most of a large webhook is never read.
    found = list(places(holder))
    for node, key in dice.sample(found, dice.randint(1, 1 + len(found) // 25)):
        if isinstance(node, dict) and dice.random() < 0.2:
            del node[key]
        else:
            node[key] = dice.choice(JUNK)
    text = json.dumps(holder[0]).encode()
    if dice.random() < 0.05:
        at = dice.randrange(len(text))
        text = text[:at] + dice.randbytes(1) + text[at + 1 :]
    return text


@pytest.mark.parametrize("channel", BODIES)
def test_no_damaged_webhook_is_a_500(make_app, clock, caplog, channel):
    app, dice = make_app(CHATWOOT_HOLD_LABELS="vip"), random.Random(channel)
    statuses = set()
    for number in range(ROUNDS):
        body = damaged(dice.choice(BODIES[channel](clock.now)), dice)
        response = app.call("POST", f"/v1/events/{channel}", data=body)
        assert response.status_code in (200, 400), (body, caplog.text)
        statuses.add(response.status_code)
        clock.advance(1)
        # What was stored must not break whatever reads it later, and the bot gets its turn again.
        if number % 25 == 24:
            app.tick(dice.choice([1, 400, 2000]))
            for item in app.get("/v1/conversations", mode="held")["items"]:
                app.release(item["conversation"])
            for path in ("/v1/conversations", "/v1/history", "/v1/alerts"):
                app.get(path)
    retention.erase_old_text(app.service)
    assert statuses == {200, 400}
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
