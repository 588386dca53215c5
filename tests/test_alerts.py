"""Which alerts are recorded, and how they are delivered."""

import hashlib
import hmac

import pytest

from tests.support.webhooks import PHONE, agent_reply, bot_reply, customer_message, resolve


def test_a_lease_warns_once_and_then_announces_its_end(make_app, receiver):
    app = make_app(receiver)
    deadline = app.chatwoot(agent_reply)["expires_at"]
    app.tick(1499)
    assert receiver.alerts == []
    app.chatwoot(customer_message)
    app.tick(1)
    app.tick(1)
    (warning,) = receiver.alerts
    assert warning["text"] == (
        "Ana Costa's hold on Marta Reyes (3:42) ends in 5 minutes; "
        "then the bot answers again. Reply or lock to keep it."
    )
    assert (warning["type"], warning["owner"], warning["epoch"]) == (
        "lease_expiring",
        "chatwoot:5",
        1,
    )
    assert (warning["expires_at"], warning["customer_waiting"]) == (deadline, True)
    assert warning["contact"]["phone"] == PHONE
    app.tick(300)
    ended = receiver.alerts[1]
    assert (ended["type"], ended["mode"], ended["customer_waiting"]) == (
        "lease_expired",
        "bot",
        True,
    )
    assert ended["text"].endswith("The bot has this conversation.")
    assert [alert["id"] for alert in app.alerts()] == [warning["id"], ended["id"]]


def test_a_short_lease_warns_half_way_and_again_for_each_new_deadline(app):
    app.lock(ttl=10)
    app.tick(4.9)
    assert app.alert_types() == []
    app.tick(0.1)
    app.lock()
    app.tick(5)
    assert app.alert_types() == ["lease_expiring"] * 2


@pytest.mark.parametrize("path", ["/v1/lock", "/v1/release"])
def test_a_warning_is_dropped_if_it_is_out_of_date_before_delivery(make_app, receiver, path):
    app = make_app(receiver)
    app.lock()
    app.tick(1500, deliver=False)
    app.post(path, conversation="3:42")
    app.tick()
    assert receiver.alerts == []
    assert app.alerts()[0]["deliveries"][0]["state"] == "dropped"


def test_deadlines_missed_while_stopped_are_caught_up_once(make_app, receiver, clock):
    app = make_app(receiver)
    for number in range(1, 251):
        app.lock(f"3:{number}")
    clock.advance(86400)
    for worker in (make_app(receiver), make_app(receiver)):
        worker.tick(deliver=False)
    assert app.alert_types() == ["lease_expired"] * 250


def test_a_delivery_is_retried_with_back_off_under_one_id(make_app, receiver):
    app = make_app(receiver)
    receiver.fail("500", times=3)
    app.request()
    attempts = []
    for seconds in (0, 0.9, 0.2, 1.9, 0.2, 4.1, 600):
        app.tick(seconds)
        attempts.append(sum(r.json["type"] == "handoff_requested" for r in receiver.requests))
    assert attempts == [1, 1, 2, 2, 3, 4, 4]
    assert len({request.json["id"] for request in receiver.requests[:4]}) == 1


def test_a_redirect_is_not_followed(make_app, receiver):
    app = make_app(receiver)
    receiver.fail("redirect")
    app.request()
    app.tick()
    assert [request.path for request in receiver.requests] == ["/alerts"]
    assert app.alerts()[0]["deliveries"][0]["state"] == "pending"


def test_an_alert_is_signed_if_a_secret_is_set(make_app, receiver):
    app = make_app(receiver, ALERT_SECRET="s3cret")
    app.request()
    app.tick()
    (request,) = receiver.requests
    signed = request.headers["X-Handoff-Timestamp"].encode() + b"." + request.raw
    digest = hmac.new(b"s3cret", signed, hashlib.sha256).hexdigest()
    assert request.headers["X-Handoff-Signature"] == f"sha256={digest}"


def test_reminders_back_off_until_a_person_comes(app):
    app.request()
    counts = []
    for seconds in (299, 1, 599, 1, 1199, 1):
        app.tick(seconds)
        counts.append(app.alert_types().count("handoff_unattended"))
    assert counts == [0, 1, 1, 2, 2, 3]
    app.lock(ttl=-1)
    app.tick(86400)
    assert app.alert_types().count("handoff_unattended") == 3


def test_a_request_resolved_with_no_reply_is_reported(app, clock):
    app.request()
    clock.advance(1)
    app.chatwoot(resolve)
    assert app.alert_types() == ["handoff_requested", "handoff_unattended"]


def test_a_request_opens_the_conversation_and_leaves_a_note(make_app, chatwoot):
    app = make_app(chatwoot)
    app.chatwoot(customer_message)
    app.request(PHONE, reason="{{contact.email}} {% raw %} [x](mention://user/5/Ana)")
    app.tick()
    assert chatwoot.statuses == {"3:42": "open"}
    (note,) = chatwoot.notes
    assert "](" not in note.text
    assert "{{contact.email}} {% raw %}" in note.text.replace("\u200b", "")
    assert chatwoot.deliveries == []


def test_a_conversation_resolved_meanwhile_is_not_opened_again(make_app, chatwoot, clock):
    app = make_app(chatwoot)
    app.request()
    clock.advance(1)
    app.chatwoot(resolve)
    app.tick()
    assert chatwoot.statuses == {}


@pytest.mark.parametrize(("setting", "events"), [("true", False), ("false", True)])
def test_a_note_needs_the_setting_and_events_from_that_conversation(
    make_app, chatwoot, setting, events
):
    app = make_app(chatwoot, CHATWOOT_NOTES=setting)
    app.chatwoot(agent_reply) if events else app.lock()
    app.tick(1500)
    assert (app.alert_types(), chatwoot.notes) == (["lease_expiring"], [])


@pytest.mark.parametrize("old_release", [False, True])
def test_the_echo_of_a_warning_does_not_renew_the_lease_it_warns_about(
    make_app, chatwoot, clock, old_release
):
    chatwoot.old_release = old_release
    app = make_app(chatwoot)
    app.chatwoot(agent_reply)
    echoes = []
    chatwoot.on_note = lambda note: echoes.append(app.chatwoot(chatwoot.echo(note, at=clock.now)))
    app.tick(1500)
    assert [(echo["author"], echo["ttl"]) for echo in echoes] == [("note", 300)]


def test_a_message_that_the_bot_never_answers_is_reported_once(app, clock):
    app.chatwoot(bot_reply)
    clock.advance(1)
    app.chatwoot(customer_message)
    app.tick(100)
    app.chatwoot(customer_message)
    app.tick(199)
    assert app.alert_types() == []
    app.tick(1)
    app.tick(600)
    assert [(a["type"], a["customer_waiting"]) for a in app.alerts()] == [("reply_dropped", True)]


@pytest.mark.parametrize("how", ["sent", "skipped", "echo", "held"])
def test_a_message_that_was_dealt_with_is_not(make_app, chatwoot, clock, how):
    app = make_app(chatwoot)
    app.chatwoot(bot_reply)
    clock.advance(1)
    ticket = app.chatwoot(customer_message)["ticket"]
    clock.advance(1)
    {
        "sent": lambda: app.post("/v1/send", ticket=ticket, text="Hi"),
        "skipped": lambda: app.post("/v1/complete", ticket=ticket, outcome="skipped"),
        "echo": lambda: app.chatwoot(bot_reply),
        "held": app.lock,
    }[how]()
    app.tick(600)
    assert app.alert_types() == []


def test_a_message_that_only_an_events_key_delivered_is_reported(app):
    app.chatwoot(customer_message, key=app.key("events"))
    app.tick(300)
    assert app.alert_types() == ["reply_dropped"]


def test_a_message_that_overtook_the_resolve_is_reported(app, clock):
    app.chatwoot(agent_reply)
    clock.advance(5)
    app.chatwoot(customer_message)
    app.chatwoot(resolve, at=clock.now - 1)
    app.tick(300)
    assert app.alert_types() == ["reply_dropped"]


def test_a_message_that_a_person_has_is_not(app):
    app.lock()
    app.chatwoot(customer_message)
    app.tick(300)
    app.release()
    app.tick(300)
    assert app.alert_types() == []
