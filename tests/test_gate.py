"""Who may send: /v1/send, /v1/claim and /v1/complete."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from handoff.usecases import gate
from tests.support.webhooks import PHONE, agent_reply, bot_reply, customer_message, note


@pytest.fixture
def app(make_app, chatwoot):
    return make_app(chatwoot)


@pytest.fixture
def ticket(app, clock):
    ticket = app.chatwoot(customer_message, "Hello", id=7)["ticket"]
    clock.advance(1)
    return ticket


@pytest.fixture
def send(app, ticket):
    return lambda text="Hi", **fields: app.post("/v1/send", ticket=ticket, text=text, **fields)


@pytest.fixture
def claim(app, ticket):
    return lambda text="Hi", **fields: app.post("/v1/claim", ticket=ticket, text=text, **fields)


@pytest.fixture
def complete(app, ticket):
    return lambda outcome, **fields: app.post(
        "/v1/complete", ticket=ticket, outcome=outcome, **fields
    )


def test_a_reply_is_sent_once_and_recorded(send, chatwoot):
    answer = send()
    intent = answer["intent"]
    assert (answer["ok"], intent["state"], intent["input_ids"]) == (True, "sent", ["7"])
    assert intent["provider_message_id"] == str(chatwoot.deliveries[0].id)
    again = send()
    assert (again["ok"], again["reason"], again["intent"]) == (True, "duplicate", intent)
    other = send("Other words")
    assert (other["ok"], other["reason"]) == (False, "already_answered")
    assert chatwoot.texts == ["Hi"]


def test_a_reply_written_before_a_takeover_never_leaves(app, send, chatwoot):
    app.chatwoot(agent_reply)
    assert send("Too late")["reason"] == "human_owns"
    app.release()
    assert send("Too late")["reason"] == "stale_epoch"
    assert chatwoot.deliveries == []
    refused = [(e["reason"], e["text"]) for e in app.history() if e["type"] == "refused"]
    assert refused == [("human_owns", "Too late"), ("stale_epoch", "Too late")]


def test_refusals_come_in_the_stated_order(app, send, clock):
    app.chatwoot(customer_message)
    assert send()["reason"] == "superseded"
    app.request()
    assert send()["reason"] == "handoff_pending"
    app.release()
    assert send()["reason"] == "stale_epoch"
    clock.advance(1)
    ticket = app.chatwoot(customer_message)["ticket"]
    app.post("/v1/send", ticket=ticket, text="Hi")
    app.lock()
    repeat = app.post("/v1/send", ticket=ticket, text="Hi")
    assert (repeat["reason"], repeat["bot_may_reply"]) == ("duplicate", False)


@pytest.mark.parametrize("name", ["3:42", PHONE])
@pytest.mark.parametrize("outcome", ["sent", "failed", "uncertain"])
def test_a_takeover_during_a_send_is_pending_until_it_settles(app, claim, complete, name, outcome):
    claim("On its way")
    pending = app.lock(name, owner="ana")
    assert (pending["ok"], pending["mode"], pending["owner"]) == (True, "handoff_pending", "ana")
    assert [(i["state"], i["text"]) for i in pending["unresolved_sends"]] == [
        ("sending", "On its way")
    ]
    complete(outcome, provider_message_id="m1")
    after = app.check(name)
    assert (after["mode"], after["epoch"]) == ("human", pending["epoch"])
    shown = [intent["provider_message_id"] for intent in after["unresolved_sends"]]
    assert shown == ["m1"] * (outcome == "uncertain")


def test_a_claim_that_is_never_completed_turns_uncertain_and_is_not_repeated(app, claim, complete):
    claim()
    app.lock()
    app.tick(29.9)
    assert app.check()["mode"] == "handoff_pending"
    app.tick(0.1)
    assert (app.check()["mode"], app.alert_types()) == ("human", ["send_uncertain"])
    app.release()
    assert (claim()["ok"], claim()["reason"]) == (False, "duplicate")
    assert complete("sent")["unresolved_sends"] == []


def test_a_failure_that_the_workflow_reports_is_not_claimed_again(app, claim, complete):
    claim()
    complete("failed")
    assert not claim()["ok"]
    assert app.chatwoot(customer_message, "Again")["text"] == "Hello\nAgain"


def test_a_sent_intent_stays_sent(claim, complete):
    claim()
    assert complete("sent")["ok"]
    assert complete("sent")["ok"]
    answer = complete("failed")
    assert (answer["ok"], answer["intent"]["state"]) == (False, "sent")


def test_only_what_was_claimed_can_be_completed(app, ticket):
    assert "/v1/claim" in app.error("/v1/complete", status=404, ticket=ticket, outcome="sent")


def test_a_skipped_message_is_not_handed_out_again(app, complete):
    complete("skipped")
    assert app.chatwoot(customer_message, "Next")["text"] == "Next"


def test_a_second_send_waits_for_the_first_and_then_is_busy(make_app):
    app = make_app(SEND_TIMEOUT=0.1)
    first, second = (app.check()["ticket"] for _ in range(2))
    app.post("/v1/claim", ticket=first, text="One")
    assert app.post("/v1/claim", ticket=second, text="Two")["reason"] == "busy"
    app.post("/v1/complete", ticket=first, outcome="sent")
    assert app.post("/v1/claim", ticket=second, text="Two")["ok"]


def test_bubbles_leave_in_order_and_a_retry_repeats_none(send, chatwoot):
    assert len({intent["intent_id"] for intent in send(["One", "Two", " "])["intents"]}) == 2
    assert send(["One", "Two"])["ok"]
    assert send("Three", part=3)["ok"]
    assert chatwoot.texts == ["One", "Two", "Three"]


def test_a_takeover_stops_the_remaining_bubbles(app, send, chatwoot):
    chatwoot.on_delivery = lambda _: app.lock()
    answer = send(["One", "Two"])
    assert (answer["ok"], answer["reason"], chatwoot.texts) == (False, "human_owns", ["One"])


def test_a_new_message_does_not_stop_a_reply_that_has_begun(app, send, chatwoot):
    chatwoot.on_delivery = lambda _: app.chatwoot(customer_message)
    assert send(["One", "Two"])["ok"]


def test_a_proposal_may_spell_out_its_epoch_and_intent(app, chatwoot):
    proposal = {
        "conversation": "3:42",
        "epoch": 0,
        "intent_id": "follow-up",
        "text": "Still there?",
    }
    assert app.post("/v1/send", proposal | {"revision": 5})["reason"] == "superseded"
    assert app.post("/v1/send", proposal | {"epoch": 1})["reason"] == "stale_epoch"
    assert app.post("/v1/send", proposal)["intent"]["intent_id"] == "follow-up"
    assert chatwoot.texts == ["Still there?"]


def test_only_the_owner_sends_as_a_person(app, chatwoot, clock):
    def as_person(owner, epoch):
        fields = {"actor": "human", "owner": owner, "epoch": epoch, "intent_id": "h1"}
        return app.post("/v1/send", conversation="3:42", text="Ana here", **fields)

    assert as_person("ana", 0)["reason"] == "not_human_owned"
    app.lock(owner="ana")
    assert as_person("ben", 1)["reason"] == "wrong_owner"
    assert as_person("ana", 0)["reason"] == "stale_epoch"
    clock.advance(100)
    answer = as_person("ana", 1)
    assert (answer["ok"], answer["bot_may_reply"], answer["ttl"]) == (True, False, 1800)
    assert chatwoot.texts == ["Ana here"]
    assert app.release()["handback"]["summary"] == "ana: Ana here"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"ticket": None}, "`ticket`"),
        ({"ticket": "undefined"}, "`ticket`"),
        ({"text": " "}, "`text`"),
        ({"text": {"output": "Hi"}}, "`text`"),
        ({"payload": {"content": "Hi"}}, "not both"),
        ({"conversation": "3:43"}, "is for 3:42"),
        ({"text": ["One", "x" * 4097]}, "4096"),
        ({"via": "whatsapp"}, "HANDOFF_WHATSAPP_TOKEN"),
        ({"actor": "human"}, "`owner`"),
    ],
)
def test_what_cannot_be_sent_is_refused_before_the_claim(
    app, ticket, send, chatwoot, fields, named
):
    assert named in app.error("/v1/send", {"ticket": ticket, "text": "Hi"} | fields)
    assert chatwoot.deliveries == []
    assert send()["reason"] is None


def test_request_human_sends_exactly_one_parting_message(app, send, chatwoot):
    answer = send("A colleague will write.", request_human="refund")
    assert (answer["ok"], answer["bot_may_reply"], answer["mode"]) == (
        True,
        False,
        "handoff_pending",
    )
    assert send("A colleague will write.", request_human="refund")["reason"] == "duplicate"
    assert send("One more", part=2)["reason"] == "handoff_pending"
    assert chatwoot.texts == ["A colleague will write."]
    assert app.alert_types() == ["handoff_requested"]


def test_a_request_leaves_only_its_own_ticket_good(app, ticket, send):
    other = app.check()["ticket"]
    app.post("/v1/request", ticket=ticket)
    assert app.post("/v1/send", ticket=other, text="Hi")["reason"] == "handoff_pending"
    assert send()["ok"]


@pytest.mark.parametrize("name", ["3:42", PHONE])
def test_a_person_who_takes_over_ends_the_parting_message(app, ticket, send, name):
    app.post("/v1/request", ticket=ticket)
    app.lock(name)
    assert not send()["ok"]


@pytest.mark.parametrize("fate", ["superseded", "send_failed"])
def test_the_request_stands_whatever_becomes_of_the_message(app, send, chatwoot, fate):
    app.chatwoot(customer_message) if fate == "superseded" else chatwoot.fail("rate_limit")
    answer = send(request_human="refund")
    assert (answer["reason"], answer["mode"]) == (fate, "handoff_pending")


def test_a_reply_whose_webhook_was_lost_is_found_before_the_claim(app, send, chatwoot, clock):
    lost = chatwoot.add(agent_reply(at=clock.now))
    answer = send()
    assert (answer["reason"], answer["owner"], chatwoot.texts) == ("human_owns", "chatwoot:5", [])
    app.release()
    assert app.chatwoot(lost)["mode"] == "bot"


def test_chatwoot_is_read_whichever_way_the_reply_leaves(
    make_app, chatwoot, whatsapp, ticket, clock
):
    chatwoot.add(agent_reply(at=clock.now))
    app = make_app(chatwoot, whatsapp)
    assert app.post("/v1/send", ticket=ticket, text="Hi", via="whatsapp")["reason"] == "human_owns"


def test_notes_bots_and_replies_from_before_the_release_do_not_stop_a_send(app, chatwoot, clock):
    chatwoot.add(agent_reply(at=clock.now))
    clock.advance(5)
    app.release()
    for build in (note, bot_reply, customer_message):
        chatwoot.add(build(at=clock.now))
    assert app.post("/v1/send", ticket=app.check()["ticket"], text="Hi")["ok"]


def test_the_gates_own_earlier_reply_is_not_taken_for_a_persons(app, send, chatwoot, clock):
    chatwoot.old_release = True
    send()
    chatwoot.messages["3:42"][0]["created_at"] = int(clock.now)
    assert send("More", part=2)["ok"]


@pytest.mark.parametrize("fault", ["500", "reset", (200, b"<html>"), (401, {"error": "Invalid"})])
def test_if_the_read_fails_nothing_is_claimed(app, ticket, send, chatwoot, fault):
    chatwoot.fail(fault, times=2, on="read")
    assert "Chatwoot" in app.error("/v1/send", status=503, ticket=ticket, text="Hi")
    chatwoot.recover()
    assert (send()["reason"], chatwoot.texts) == (None, ["Hi"])


def test_a_bots_token_skips_the_read_and_says_so(make_app, chatwoot, ticket, caplog):
    app = make_app(chatwoot, CHATWOOT_TOKEN=chatwoot.BOT_TOKEN)
    assert app.post("/v1/send", ticket=ticket, text=["One", "Two"])["ok"]
    assert [request.method for request in chatwoot.requests] == ["GET", "POST", "POST"]
    assert "may not read messages" in caplog.text


def test_a_bot_that_answers_another_bot_is_stopped(make_app, chatwoot, clock):
    app = make_app(chatwoot, MAX_REPLIES=3)

    def turn():
        clock.advance(1)
        ticket = app.chatwoot(customer_message)["ticket"]
        return app.post("/v1/send", ticket=ticket, text=["One", "Two"])["reason"]

    assert [turn() for _ in range(3)] == [None] * 3
    clock.advance(1800)
    assert [turn() for _ in range(4)] == [None, None, None, "handoff_pending"]
    assert "another bot" in app.alerts()[0]["text"]


def test_parts_that_are_posted_at_once_leave_in_order(app, send, chatwoot, monkeypatch):
    monkeypatch.setattr(gate, "ORDER_PATIENCE", 15)
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda part: send(str(part), part=part)["ok"], (4, 3, 2, 1)))
    assert chatwoot.texts == ["1", "2", "3", "4"]


def test_a_part_does_not_wait_long_for_one_that_never_comes(send, monkeypatch):
    monkeypatch.setattr(gate, "ORDER_PATIENCE", 0.05)
    assert send(part=2)["ok"]


def test_a_takeover_by_a_reworded_echo_is_undone_in_any_channel(app):
    app.post("/v1/claim", ticket=(ticket := app.check("telegram:7")["ticket"]), text="A photo")
    app.post("/v1/events/message", conversation="telegram:7", message_id=88, author="human")
    assert app.post("/v1/complete", ticket=ticket, outcome="sent", provider_message_id=88)["ok"]
    assert app.check("telegram:7")["ok"]
