"""Each provider's format, with `responses`, and its faults, on real sockets."""

import json

import pytest
import responses

from tests.support import providers, webhooks
from tests.support.server import free_port
from tests.support.webhooks import PHONE

SETTINGS = {
    "CHATWOOT_URL": "https://chat.example",
    "CHATWOOT_TOKEN": "cw",
    "WHATSAPP_TOKEN": "wa",
    "WHATSAPP_PHONE_NUMBER_ID": webhooks.PHONE_NUMBER_ID,
    "EVOLUTION_URL": "https://evo.example",
    "EVOLUTION_KEY": "evo",
    "EVOLUTION_INSTANCE": webhooks.INSTANCE,
}
CHATWOOT = "https://chat.example/api/v1/accounts/3/conversations/42/messages"
WHATSAPP = "https://graph.facebook.com/v25.0/800001/messages"
EVOLUTION = "https://evo.example/message/sendText/shop"
URLS = {"chatwoot": CHATWOOT, "whatsapp": WHATSAPP, "evolution": EVOLUTION}
MESSAGES = {
    "chatwoot": webhooks.customer_message,
    "whatsapp": webhooks.whatsapp_message,
    "evolution": webhooks.evolution_message,
}


@pytest.fixture
def api():
    with responses.RequestsMock(assert_all_requests_are_fired=False) as mock:
        mock.get(CHATWOOT, json={"meta": {}, "payload": []})
        yield mock


@pytest.fixture
def app(make_app):
    return make_app(**SETTINGS)


def ticket_from(app, channel, **options):
    answer = app.event(channel, MESSAGES[channel], **options)
    return (answer[0] if channel == "whatsapp" else answer)["ticket"]


def reply(app, channel, proposal=None, **options):
    ticket = ticket_from(app, channel, **options)
    return app.post("/v1/send", {"ticket": ticket, **(proposal or {"text": "Hi"})})["intent"]


def posted(api):
    request = api.calls[-1].request
    return request.headers, json.loads(request.body)


def test_chatwoot_gets_an_outgoing_message_with_the_marker(app, api):
    api.post(CHATWOOT, json={"id": 900, "status": "sent"})
    intent = reply(app, "chatwoot")
    headers, body = posted(api)
    assert (headers["Api-Access-Token"], "Authorization" in headers) == ("cw", False)
    assert body == {
        "content": "Hi",
        "message_type": "outgoing",
        "private": False,
        "content_attributes": {"handoff_intent_id": intent["intent_id"]},
    }
    assert (intent["state"], intent["provider_message_id"]) == ("sent", "900")


def test_whatsapp_gets_the_address_as_it_gave_it(app, api):
    api.post(WHATSAPP, json={"messages": [{"id": "wamid.OUT1"}]})
    intent = reply(app, "whatsapp", phone="5215512345678")
    headers, body = posted(api)
    assert headers["Authorization"] == "Bearer wa"
    assert body == {
        "messaging_product": "whatsapp",
        "recipient_type": "individual",
        "to": "+5215512345678",
        "type": "text",
        "text": {"body": "Hi"},
        "biz_opaque_callback_data": intent["intent_id"],
    }
    assert intent["provider_message_id"] == "wamid.OUT1"


def test_a_business_scoped_id_goes_in_recipient(app, api):
    api.post(WHATSAPP, json={"messages": [{"id": "wamid.OUT1"}]})
    reply(app, "whatsapp", phone=None, user_id="US.123")
    _, body = posted(api)
    assert (body["recipient"], "to" in body) == ("US.123", False)


@pytest.mark.parametrize("jid", ["553188880000@s.whatsapp.net", "123456789012345@lid"])
def test_evolution_gets_the_whole_jid(app, api, jid):
    api.post(EVOLUTION, status=201, json={"key": {"id": "3EB01"}})
    intent = reply(app, "evolution", phone=jid)
    headers, body = posted(api)
    assert (headers["apikey"], body) == ("evo", {"number": jid, "text": "Hi"})
    assert intent["provider_message_id"] == "3EB01"


def test_via_overrides_the_way_back(app, api):
    api.post(WHATSAPP, json={"messages": [{"id": "wamid.OUT1"}]})
    assert reply(app, "chatwoot", {"text": "Hi", "via": "whatsapp"})["via"] == "whatsapp"
    assert posted(api)[1]["to"] == PHONE


def test_a_payload_cannot_choose_its_recipient(app, api):
    api.post(WHATSAPP, json={"messages": [{"id": "wamid.OUT1"}]})
    template = {"type": "template", "template": {"name": "shipped", "language": {"code": "en"}}}
    intent = reply(app, "whatsapp", {"payload": template | {"to": "+12025550199"}})
    _, body = posted(api)
    assert (body["to"], body["template"]) == (PHONE, template["template"])
    assert intent["text"] == "[template] shipped"


def test_media_for_evolution_goes_to_its_own_endpoint(app, api):
    api.post("https://evo.example/message/sendMedia/shop", status=201, json={"key": {"id": "1"}})
    media = {"mediatype": "image", "media": "https://cdn.example/a.png", "number": "999"}
    assert reply(app, "evolution", {"payload": media})["state"] == "sent"
    assert posted(api)[1] == media | {"number": webhooks.jid(PHONE)}


@pytest.mark.parametrize(
    ("channel", "payload", "named"),
    [
        ("chatwoot", {"content": "Hi", "source_id": "x"}, "source_id"),
        ("chatwoot", {"content": "Hi", "private": True}, "private"),
        ("evolution", {"text": "Hi", "delay": 5000}, "delay"),
    ],
)
def test_a_payload_that_would_get_round_the_gate_is_refused(app, api, channel, payload, named):
    assert named in app.error("/v1/send", ticket=ticket_from(app, channel), payload=payload)


def test_a_reply_needs_an_address(app, api):
    ticket = app.check()["ticket"]
    assert "No phone number" in app.error("/v1/send", ticket=ticket, text="Hi", via="whatsapp")
    assert "/v1/claim" in app.error("/v1/send", ticket=app.check("web:1")["ticket"], text="Hi")


@pytest.mark.parametrize(
    ("channel", "answer", "state"),
    [
        *[("chatwoot", (status, {"error": "no"}), "failed") for status in (401, 404, 422, 429)],
        *[("chatwoot", (status, {}), "uncertain") for status in (200, 408, 500, 502)],
        *[("whatsapp", providers.WhatsApp.error(code), "failed") for code in (131047, 130429, 100)],
        ("whatsapp", providers.WhatsApp.error(190, 401), "failed"),
        ("whatsapp", providers.WhatsApp.error(1), "uncertain"),
        ("whatsapp", providers.WhatsApp.error(131000, 500), "uncertain"),
        ("whatsapp", (200, {"messages": []}), "uncertain"),
        ("whatsapp", (400, {"error": "odd"}), "uncertain"),
        ("evolution", providers.Evolution.error(400, {"exists": False}), "failed"),
        ("evolution", providers.Evolution.error(401, "Unauthorized"), "failed"),
        ("evolution", providers.Evolution.error(400, "Connection Closed"), "uncertain"),
    ],
)
def test_failed_means_that_nothing_can_have_been_sent(app, api, channel, answer, state):
    api.post(URLS[channel], status=answer[0], json=answer[1])
    assert reply(app, channel)["state"] == state
    assert app.alert_types() == [f"send_{state}"]


@pytest.mark.parametrize("channel", MESSAGES)
@pytest.mark.parametrize(
    "fault", ["hang", "reset", "redirect", "drop", "dribble_headers", "dribble_body", "500"]
)
def test_a_send_in_doubt_is_never_made_again(make_app, request, channel, fault):
    provider = request.getfixturevalue(channel)
    app = make_app(provider, SEND_TIMEOUT=0.5 if "hang" in fault or "dribble" in fault else 15)
    provider.fail(fault)
    proposal = {"ticket": ticket_from(app, channel), "text": "Hi"}
    answer = app.post("/v1/send", proposal)
    assert (answer["ok"], answer["reason"]) == (False, "send_uncertain")
    again = app.post("/v1/send", proposal)
    assert (again["ok"], again["reason"]) == (False, "duplicate")
    assert [sent.method for sent in provider.requests].count("POST") == 1


def test_a_send_that_handoff_saw_fail_may_be_tried_again_through_the_gate(make_app, whatsapp):
    app = make_app(whatsapp)
    whatsapp.fail("rate_limit", times=2)
    proposal = {"ticket": ticket_from(app, "whatsapp"), "text": "Hi"}
    reasons = [app.post("/v1/send", proposal)["reason"] for _ in range(4)]
    assert reasons == ["send_failed", "send_failed", None, "duplicate"]
    assert (whatsapp.texts, app.alert_types()) == (["Hi"], ["send_failed"])


def test_a_retry_after_a_takeover_is_refused(make_app, whatsapp):
    app = make_app(whatsapp, WHATSAPP_URL=f"http://127.0.0.1:{free_port()}")
    proposal = {"ticket": ticket_from(app, "whatsapp"), "text": "Hi"}
    assert app.post("/v1/send", proposal)["reason"] == "send_failed"
    app.lock(PHONE)
    assert app.post("/v1/send", proposal)["reason"] == "human_owns"


@pytest.mark.parametrize(
    "text", ["{{contact.email}}", "{% endraw %}{{contact.email}}", "`{{a}}` {{{b}}} {%- x -%}"]
)
def test_chatwoot_does_not_run_a_reply_as_a_template(make_app, chatwoot, text):
    reply(make_app(chatwoot), "chatwoot", {"text": text})
    assert chatwoot.texts[0].replace("\u200b", "") == text
