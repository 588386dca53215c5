"""Agents steer from where they work: notes, their own chat, and labels."""

import pytest

from tests.support.webhooks import (
    BUSINESS_PHONE,
    PHONE,
    agent_reply,
    customer_message,
    evolution_message,
    evolution_phone_reply,
    label_change,
    note,
    resolve,
    whatsapp_echo,
)


@pytest.mark.parametrize(
    ("text", "ttl"),
    [
        ("!human", 1800),
        (" !Human\n", 1800),
        ("**!human** 2h", 7200),
        ("!human 1h 30m he is upset", 5400),
        ("!human for 45 minutes", 2700),
        ("!human forever", -1),
        ("!human 2 hungry customers", 1800),
    ],
)
def test_a_note_takes_over(app, text, ttl):
    answer = app.chatwoot(note, text)
    assert (answer["author"], answer["owner"], answer["ttl"]) == ("note", "chatwoot:5", ttl)


@pytest.mark.parametrize("text", ["!humanity", "ask a !human", "human"])
def test_other_notes_do_not(app, text):
    assert app.chatwoot(note, text)["mode"] == "bot"


def test_a_note_hands_back_with_its_summary(app, clock):
    app.lock(owner="ben")
    clock.advance(1)
    answer = app.chatwoot(note, "!bot Refunded order 7.\nNothing else is owed.")
    assert (answer["mode"], answer["bot_may_reply"]) == ("bot", False)
    assert answer["handback"]["summary"] == "Refunded order 7.\nNothing else is owed."


@pytest.mark.parametrize(
    ("first", "last", "mode"), [("!human", "!bot", "bot"), ("!bot", "!human", "human")]
)
def test_commands_that_arrive_out_of_order_end_as_typed(app, clock, first, last, mode):
    app.chatwoot(note, last)
    assert app.chatwoot(note, first, at=clock.now - 1)["mode"] == mode


@pytest.mark.parametrize("user", [5, 6])
@pytest.mark.parametrize(
    ("length", "ttl"), [("forever", -1), ("2h", 7200), ("5m", 1800), ("", 1800)]
)
def test_a_command_that_a_reply_overtook_still_lengthens_the_lease(app, clock, user, length, ttl):
    app.chatwoot(agent_reply, user=user)
    answer = app.chatwoot(note, f"!human {length}", at=clock.now - 1)
    assert (answer["owner"], answer["ttl"]) == (f"chatwoot:{user}", ttl)


def test_a_customer_or_a_bot_typing_these_changes_nothing(app, clock):
    assert app.chatwoot(customer_message, "!human")["ok"]
    assert app.chatwoot(note, "!human", sender={"id": 2, "type": "agent_bot"})["mode"] == "bot"
    app.lock()
    clock.advance(1)
    app.chatwoot(customer_message, "!bot")
    app.event("evolution", evolution_message, f"!bot {PHONE}")
    assert app.check()["mode"] == "human"


@pytest.mark.parametrize(
    ("channel", "build"), [("evolution", evolution_phone_reply), ("whatsapp", whatsapp_echo)]
)
@pytest.mark.parametrize(
    ("take", "give"),
    [
        ("!human 2h +1 202 555 0143", "!bot Paid order 77 +1 (202) 555-0143"),
        ("!human 12025550143 2h", "!bot 12025550143 Paid order 77"),
    ],
)
def test_an_owner_steers_from_the_chat_with_themselves(app, clock, channel, build, take, give):
    app.event(channel, build, take, phone=BUSINESS_PHONE)
    assert app.check(PHONE)["ttl"] == 7200
    clock.advance(2)
    app.event(channel, build, give, phone=BUSINESS_PHONE)
    assert app.check(PHONE)["handback"]["summary"] == "Paid order 77"


@pytest.mark.parametrize("text", ["Buy milk", "!human", "!human 42"])
def test_anything_else_in_that_chat_holds_nobody(app, text):
    app.event("evolution", evolution_phone_reply, text, phone=BUSINESS_PHONE)
    assert app.get("/v1/conversations")["items"] == []


@pytest.fixture
def labelled(make_app, clock):
    app = make_app(CHATWOOT_HOLD_LABELS="no-bot, VIP")
    app.chatwoot(label_change, ["billing", "vip"])
    clock.advance(1)
    return app


def test_a_label_silences_the_bot_for_as_long_as_it_is_there(labelled, clock):
    labelled.release()
    labelled.release(PHONE)
    labelled.chatwoot(resolve, labels=["vip"])
    clock.advance(1)
    labelled.chatwoot(agent_reply, labels=["vip"])
    labelled.tick(86400)
    assert (labelled.check()["owner"], labelled.check(PHONE)["ok"]) == ("label:vip", False)
    labelled.chatwoot(label_change, [], ["vip"])
    assert labelled.check()["ok"]


def test_an_older_snapshot_does_not_remove_the_label(labelled, clock):
    assert not labelled.chatwoot(customer_message, at=clock.now - 5)["ok"]


def test_removing_the_label_leaves_a_persons_hold(labelled, clock):
    labelled.lock(owner="ana")
    assert labelled.chatwoot(label_change, [], ["vip"])["owner"] == "ana"


def test_the_message_that_shows_the_label_gone_is_answered(labelled, clock):
    body = customer_message("New question", at=clock.now - 0.5)
    body["conversation"]["updated_at"] += 0.02
    assert labelled.chatwoot(body)["text"] == "New question"


@pytest.mark.parametrize(
    ("then", "mode"),
    [
        (lambda app: None, "handoff_pending"),
        (lambda app: app.release(), "bot"),
        (lambda app: app.chatwoot(resolve, labels=["vip"]), "bot"),
    ],
    ids=["nothing", "release", "resolve"],
)
def test_a_request_outlasts_the_label_unless_it_was_ended(labelled, clock, then, mode):
    labelled.request()
    clock.advance(1)
    then(labelled)
    assert labelled.check()["owner"] == "label:vip"
    clock.advance(1)
    answer = labelled.chatwoot(label_change, [], ["vip"])
    assert (answer["mode"], answer["owner"]) == (mode, None)
    before = len(labelled.alerts())
    labelled.tick(300)
    assert labelled.alert_types()[before:] == ["handoff_unattended"] * (mode != "bot")


def test_no_ticket_outlives_a_label(make_app, clock):
    app = make_app(CHATWOOT_HOLD_LABELS="vip")
    ticket = app.check()["ticket"]
    app.chatwoot(label_change, ["vip"])
    clock.advance(1)
    app.chatwoot(label_change, [], ["vip"])
    assert app.post("/v1/check", ticket=ticket)["reason"] == "stale_epoch"
