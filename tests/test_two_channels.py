"""One customer, whose every message is reported by both Evolution and Chatwoot."""

from itertools import permutations

import pytest

from tests.support import webhooks
from tests.support.webhooks import PHONE, evolution_message, evolution_phone_reply, evolution_send

LID = "123456789012345@lid"


@pytest.fixture
def app(make_app, chatwoot, evolution, clock):
    """After one whole turn in each channel."""
    app = make_app(chatwoot, evolution, AUTO_REPLY_TEXTS="Welcome!")
    for channel, build in (
        ("chatwoot", webhooks.customer_message),
        ("evolution", evolution_message),
    ):
        app.post("/v1/complete", ticket=app.event(channel, build)["ticket"], outcome="skipped")
        clock.advance(1)
    return app


def copy(app, whatsapp_id, text="On it", **options):
    """Chatwoot's copy of an outgoing message, which looks the same whoever sent it."""
    return app.chatwoot(
        webhooks.chatwoot, "16", text=text, phone=PHONE, source_id=f"WAID:{whatsapp_id}", **options
    )


def send(app, job, **proposal):
    return app.post("/v1/send", {"ticket": job["ticket"], **(proposal or {"text": "Reply"})})


@pytest.mark.parametrize("bots", ["ce", "c", "e"])
@pytest.mark.parametrize("order", list(permutations(["e1", "e2", "c1", "c2"])), ids="-".join)
def test_a_burst_gets_one_reply_that_saw_both_messages(app, order, bots):
    keys = {
        channel: {} if channel in bots else {"key": app.key("events", channel)} for channel in "ce"
    }
    jobs = []
    for channel, number in order:
        if channel == "e":
            job = app.event("evolution", evolution_message, number, id=number, **keys["e"])
        else:
            job = app.chatwoot(
                webhooks.customer_message, number, source_id=f"WAID:{number}", **keys["c"]
            )
        jobs += [job] if job["bot_may_reply"] else []
    sent = [job["text"] for job in jobs if send(app, job)["reason"] is None]
    assert [sorted(text.split()) for text in sent] == [["1", "2"]]


def test_a_late_resolve_does_not_drop_the_answer_to_a_newer_message(app, clock):
    job = app.event("evolution", evolution_message)
    app.chatwoot(webhooks.resolve, at=clock.now - 0.5)
    assert send(app, job)["ok"]


@pytest.mark.parametrize("step", [1, -1])
def test_a_phone_reply_holds_both_names_even_if_nothing_links_them(app, step):
    reports = [
        lambda: app.event("evolution", evolution_phone_reply, id="L1", phone=LID),
        lambda: copy(app, "L1", id=7),
    ]
    for report in reports[::step]:
        report()
    assert (app.check()["mode"], app.check(LID)["mode"]) == ("human", "human")
    assert [report()["reason"] for report in reports] == ["duplicate"] * 2


def test_evolutions_report_of_an_agents_reply_does_not_hide_it(app):
    app.event("evolution", evolution_send, "On it", id="N1")
    assert app.chatwoot(webhooks.agent_reply, "On it", source_id="WAID:N1")["mode"] == "human"


def test_an_agent_who_types_the_words_of_a_direct_send_takes_over(app):
    send(app, app.event("evolution", evolution_message), text="Hola")
    assert app.chatwoot(webhooks.agent_reply, "hola")["mode"] == "human"


def test_a_listed_greeting_that_evolution_relays_answers_nothing(app):
    app.event("evolution", evolution_message, "Price?")
    app.event("evolution", evolution_send, "Welcome!")
    assert app.event("evolution", evolution_message, "Size M")["text"] == "Price?\nSize M"


@pytest.mark.parametrize("early", [False, True], ids=["after complete", "before it"])
def test_the_copy_of_a_claimed_send_is_known_by_its_id(app, early):
    ticket = app.event("evolution", evolution_message)["ticket"]
    app.post("/v1/claim", ticket=ticket, text="A photo")
    if early:
        copy(app, "3EB0X", "Other words")
    app.post("/v1/complete", ticket=ticket, outcome="sent", provider_message_id="3EB0X")
    answer = copy(app, "3EB0X", "Other words")
    assert (answer["author"], answer["mode"], answer["handback"]) == ("bot", "bot", None)


@pytest.mark.parametrize("also", [None, "a person", "a request", "request_human"])
def test_a_takeover_by_a_reworded_echo_is_undone_if_nothing_else_holds(app, evolution, clock, also):
    def echo(delivery):
        if also == "a request":
            app.request()
        copy(app, delivery.id, "Location: 1.5, 2.5")
        if also == "a person":
            copy(app, "3A1")

    evolution.on_delivery = echo
    job = app.event("evolution", evolution_message)
    place = {"latitude": 1.5, "longitude": 2.5}
    answer = send(app, job, payload=place, request_human=also == "request_human")
    assert (answer["ok"], answer["bot_may_reply"]) == (True, also is None)


@pytest.mark.parametrize("from_me", [False, True])
def test_chatwoots_copy_of_a_reaction_is_no_message(app, from_me):
    job = app.event("evolution", evolution_message)
    reaction = {"reactionMessage": {"text": "👍"}}
    app.event("evolution", evolution_message, id="R1", from_me=from_me, message=reaction)
    if from_me:
        answer = copy(app, "R1", "👍")
    else:
        answer = app.chatwoot(webhooks.customer_message, "👍", source_id="WAID:R1")
    assert (answer["reason"], send(app, job)["ok"]) == ("duplicate", True)


@pytest.mark.parametrize("step", [1, -1])
def test_an_email_and_a_whatsapp_message_are_answered_apart(app, clock, step):
    email = webhooks.customer_message("Invoice", at=clock.now, conversation=7, source_id="a@b")
    email["conversation"]["channel"] = "Channel::Email"
    said = [("chatwoot", email), ("evolution", evolution_message("Open?", at=clock.now))][::step]
    jobs = [app.event(channel, body) for channel, body in said]
    assert [job["text"] for job in jobs] == ["Invoice", "Open?"][::step]
    assert [send(app, job)["intent"]["via"] for job in jobs] == ["chatwoot", "evolution"][::step]
    assert app.lock("3:7")["ok"]
    assert app.check(PHONE)["held_as"] == "3:7"


def test_a_takeover_by_our_own_template_in_an_old_chatwoot_is_undone(app, chatwoot, clock):
    chatwoot.old_release = True
    chatwoot.on_delivery = lambda sent: app.chatwoot(chatwoot.echo(sent, at=clock.now))
    job = app.chatwoot(webhooks.customer_message)
    answer = send(app, job, payload={"template_params": {"name": "hello"}})
    assert (answer["ok"], answer["mode"]) == (True, "bot")
    assert [entry["type"] for entry in app.history()][-1] == "undone"


def test_resolving_an_email_that_nobody_held_leaves_the_whatsapp_reply_alone(app, clock):
    email = webhooks.customer_message("Invoice", at=clock.now, conversation=7, source_id="a@b")
    resolved = webhooks.resolve(at=clock.now + 1, conversation=7)
    email["conversation"]["channel"] = resolved["channel"] = "Channel::Email"
    emails_job, job = app.chatwoot(email), app.event("evolution", evolution_message, "Open?")
    clock.advance(1)
    app.chatwoot(resolved)
    assert (send(app, emails_job)["reason"], send(app, job)["ok"]) == ("stale_epoch", True)
    assert send(app, job)["intent"]["input_ids"] == [job["inputs"][0]["id"]]
