"""The Cloud API's webhooks."""

import hashlib
import hmac
import json
from itertools import permutations

import pytest

from tests.support.webhooks import (
    PHONE,
    whatsapp_batch,
    whatsapp_echo,
    whatsapp_message,
    whatsapp_status,
)

ROUTE = "/v1/events/whatsapp"


@pytest.fixture
def app(make_app, whatsapp):
    return make_app(whatsapp, WHATSAPP_APP_SECRET="app-secret", WHATSAPP_VERIFY_TOKEN="verify")


@pytest.fixture
def one(app):
    def one(build, *args, **options):
        (answer,) = app.event("whatsapp", build, *args, **options)
        return answer

    return one


def change(body):
    return body["entry"][0]["changes"][0]


@pytest.mark.parametrize(("token", "status"), [("verify", 200), ("wrong", 403), ("", 403)])
def test_metas_handshake_gets_its_challenge_as_plain_text(app, token, status):
    query = {"hub.mode": "subscribe", "hub.verify_token": token, "hub.challenge": "<b>1"}
    response = app.call("GET", ROUTE, None, query_string=query)
    assert response.status_code == status
    assert ((response.mimetype, response.text) == ("text/plain", "<b>1")) is (status == 200)


@pytest.mark.parametrize(("secret", "status"), [(b"app-secret", 200), (b"", 401)])
def test_metas_signature_counts_as_an_events_key(app, clock, secret, status):
    body = json.dumps(whatsapp_echo("Olá", at=clock.now)).encode()
    headers = {
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret, body, hashlib.sha256).hexdigest()
    }
    assert app.call("POST", ROUTE, None, data=body, headers=headers).status_code == status
    assert app.check(PHONE)["ok"] is (status == 401)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda body: body,
        lambda body: {"headers": {}, "query": {}, "body": body},
        lambda body: change(body)["value"] | {"field": "messages"},
        lambda body: [change(body)["value"]],
    ],
    ids=["bare", "Webhook node", "WhatsApp Trigger", "its items"],
)
def test_a_message_may_come_in_any_of_n8ns_wrappings(one, clock, wrap):
    answer = one(wrap(whatsapp_message("Olá", at=clock.now)))
    assert (answer["ok"], answer["conversation"], answer["text"]) == (True, PHONE, "Olá")
    assert answer["contact"] == {"id": PHONE, "name": "Marta Reyes", "phone": PHONE}


def test_a_batch_gives_each_customer_one_ticket_and_survives_a_bad_entry(app, clock):
    batch = whatsapp_batch(
        whatsapp_message("one", at=clock.now),
        whatsapp_message("bad", timestamp="soon"),
        whatsapp_message("other", at=clock.now, phone="+12025550199"),
        whatsapp_message("two", at=clock.now),
    )
    answers = app.post(ROUTE, batch)
    assert [a.get("text") or a["reason"] for a in answers] == [
        "superseded",
        "not_for_bot",
        "other",
        "one\ntwo",
    ]
    assert app.post(f"{ROUTE}?filter=true", batch) == []


@pytest.mark.parametrize("body", [{"hello": 1}, {"entry": 5}, whatsapp_message(timestamp="soon")])
def test_a_body_with_nothing_readable_is_a_400(app, body):
    assert app.error(ROUTE, body)


@pytest.mark.parametrize(
    ("fields", "text", "attachment"),
    [
        ({"audio": {"id": "m1", "mime_type": "audio/ogg"}}, "[audio]", "m1"),
        ({"image": {"id": "m2", "caption": "This part"}}, "[image] This part", "m2"),
        ({"button": {"text": "Yes", "payload": "yes-1"}}, "Yes", "yes-1"),
        ({"interactive": {"list_reply": {"id": "b", "title": "Friday"}}}, "Friday", "b"),
        ({"location": {"latitude": 1.5, "longitude": 2.5}}, "[location] 1.5, 2.5", None),
        ({"contacts": [{"name": {}}]}, "[contacts]", None),
    ],
)
def test_media_and_buttons_are_inputs(one, fields, text, attachment):
    (message,) = one(whatsapp_message, type=next(iter(fields)), **fields)["inputs"]
    assert message["text"] == text
    assert [a["id"] for a in message["attachments"]] == [attachment] * bool(attachment)


@pytest.mark.parametrize("build", [whatsapp_message, whatsapp_echo])
@pytest.mark.parametrize(
    "options",
    [
        {"type": "reaction"},
        {"type": "edit"},
        {"type": "revoke"},
        {"group_id": "g"},
        {"number_id": "9"},
    ],
)
def test_what_is_not_a_message_here_changes_nothing(app, one, build, options):
    assert one(build, **options)["reason"] == "not_for_bot"
    answer = app.check(PHONE)
    assert (answer["ok"], answer["revision"]) == (True, 0)


def test_standby_traffic_is_never_answered(one, clock):
    body = whatsapp_message(at=clock.now)
    change(body)["field"] = "standby"
    assert one(body)["reason"] == "not_for_bot"


def test_a_reply_from_the_business_app_takes_over(one):
    assert (one(whatsapp_echo)["author"], one(whatsapp_message)["owner"]) == ("human", "phone")


def test_the_apps_greeting_does_not(make_app):
    app = make_app(AUTO_REPLY_TEXTS="Thanks for writing! We reply soon. | Away")
    (answer,) = app.event("whatsapp", whatsapp_echo, "thanks for writing!\nWe reply soon.")
    assert (answer["author"], answer["mode"]) == ("automation", "bot")


def test_a_reply_in_the_same_second_as_a_release_goes_to_the_person(app, one):
    app.release(PHONE)
    assert one(whatsapp_echo)["mode"] == "human"


@pytest.mark.parametrize("statuses", list(permutations(["sent", "delivered", "read"])))
def test_statuses_settle_an_uncertain_send_in_any_order(app, one, whatsapp, statuses):
    whatsapp.fail("drop")
    proposal = {"ticket": one(whatsapp_message)["ticket"], "text": "Hi"}
    intent_id = app.post("/v1/send", proposal)["intent"]["intent_id"]
    for status in statuses:
        assert one(whatsapp_status, "wamid.9", status, intent=intent_id)["unresolved_sends"] == []
    intent = app.post("/v1/send", proposal)["intent"]
    assert (intent["state"], intent["delivery"]) == ("sent", "read")
    assert intent["provider_message_id"] == "wamid.9"


@pytest.mark.parametrize("early", [False, True], ids=["after the answer", "before it"])
def test_a_failed_delivery_is_alerted_once_and_not_sent_again(app, one, whatsapp, early):
    def report(delivery):
        marker = delivery.body["biz_opaque_callback_data"] if early else None
        for status in ("failed", "sent", "failed"):
            one(whatsapp_status, delivery.id, status, intent=marker)

    whatsapp.on_delivery = report if early else lambda _: None
    proposal = {"ticket": one(whatsapp_message)["ticket"], "text": "Hi"}
    app.post("/v1/send", proposal)
    report(whatsapp.deliveries[0])
    intent = app.post("/v1/send", proposal)["intent"]
    assert (intent["delivery"], whatsapp.texts) == ("failed", ["Hi"])
    assert [(a["type"], "131047" in a["text"]) for a in app.alerts()] == [("send_failed", True)]


@pytest.mark.parametrize("status_first", [True, False], ids=["before the retry", "after it"])
def test_a_refusal_that_also_comes_as_a_status_stays_a_refusal(app, one, whatsapp, status_first):
    proposal = {"ticket": one(whatsapp_message)["ticket"], "text": "Hi"}
    whatsapp.fail((400, {"error": {"code": 131056}}))
    marker = app.post("/v1/send", proposal)["intent"]["intent_id"]
    if not status_first:
        app.post("/v1/send", proposal)
    one(whatsapp_status, "wamid.refused", "failed", intent=marker)
    answer = app.post("/v1/send", proposal)
    assert (answer["ok"], answer["intent"]["delivery"], whatsapp.texts) == (True, None, ["Hi"])
    assert app.alert_types() == ["send_failed"]


def test_a_message_that_was_read_is_not_reported_as_undelivered(app, one, whatsapp):
    app.post("/v1/send", ticket=one(whatsapp_message)["ticket"], text="Hi")
    for status in ("read", "failed"):
        one(whatsapp_status, whatsapp.deliveries[0].id, status)
    assert app.alerts() == []
