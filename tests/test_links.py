"""One customer under several names."""

import pytest

from tests.support.webhooks import (
    PHONE,
    agent_reply,
    chatwoot,
    customer_message,
    evolution_message,
    evolution_phone_reply,
    resolve,
    whatsapp_echo,
    whatsapp_message,
)

LID = "123456789012345@lid"
USER_ID = "US.1000000000000000001"


@pytest.fixture
def linked(app, clock):
    """3:42 and 3:43 are one customer's, with the address PHONE."""
    app.chatwoot(customer_message)
    app.chatwoot(customer_message, conversation=43)
    clock.advance(1)
    return app


def passing(app):
    return [name for name in ("3:42", "3:43", PHONE) if app.check(name)["ok"]]


def test_names_that_no_event_has_linked_are_separate(app):
    app.lock(PHONE)
    assert passing(app) == ["3:42", "3:43"]


def test_a_held_conversation_silences_its_address_but_not_its_sibling(linked):
    linked.lock("3:42")
    assert passing(linked) == ["3:43"]


def test_a_held_address_silences_all_its_conversations(linked):
    linked.lock(PHONE)
    assert passing(linked) == []


@pytest.mark.parametrize(("held", "released"), [(PHONE, "3:42"), ("3:42", PHONE)])
def test_a_release_under_one_name_ends_the_hold_under_the_other(linked, held, released):
    linked.lock(held)
    assert linked.release(released, summary="Paid")["bot_may_reply"]
    assert passing(linked) == ["3:42", "3:43", PHONE]
    assert linked.check(held)["handback"]["summary"] == "Paid"


def test_releasing_a_conversation_leaves_its_siblings_hold(linked):
    linked.lock("3:43")
    linked.release("3:42")
    assert passing(linked) == ["3:42"]


@pytest.mark.parametrize(("mine", "other"), [(PHONE, "3:42"), ("3:42", PHONE)])
@pytest.mark.parametrize("expires", [False, True])
def test_no_ticket_outlives_a_handoff_under_the_other_name(linked, clock, mine, other, expires):
    ticket = linked.check(mine)["ticket"]
    linked.lock(other, ttl=60)
    clock.advance(86400) if expires else linked.release(other)
    assert linked.check(mine)["ok"]
    assert linked.post("/v1/claim", ticket=ticket, text="Hi")["reason"] == "stale_epoch"


def test_a_handoff_in_a_sibling_leaves_a_ticket_good(linked):
    ticket = linked.check("3:43")["ticket"]
    linked.lock("3:42")
    linked.release("3:42")
    assert linked.post("/v1/claim", ticket=ticket, text="Hi")["ok"]


def test_resolving_ends_a_hold_made_from_the_phone(linked, clock):
    linked.event("evolution", evolution_phone_reply)
    assert passing(linked) == []
    clock.advance(2)
    linked.chatwoot(resolve)
    assert passing(linked) == ["3:42", "3:43", PHONE]


def test_a_reply_in_chatwoot_answers_a_request_made_by_phone_number(linked, clock):
    linked.request(PHONE)
    clock.advance(1)
    assert linked.chatwoot(agent_reply)["mode"] == "human"
    linked.tick(600)
    assert linked.alert_types() == ["handoff_requested"]


@pytest.mark.parametrize(
    ("as_whatsapp_has_it", "typed", "silenced"),
    [
        ("553188880000", "+55 31 98888-0000", True),
        ("5215512345678", "+52 55 1234 5678", True),
        ("5491123456789", "+54 11 2345 6789", True),
        ("553133330000", "+55 31 93333-0000", False),
    ],
)
def test_a_phone_reply_silences_that_customer_however_the_number_is_written(
    app, as_whatsapp_has_it, typed, silenced
):
    app.event("evolution", evolution_phone_reply, phone=as_whatsapp_has_it)
    assert app.check(typed)["ok"] is not silenced


@pytest.mark.parametrize("held", [LID, PHONE])
def test_when_two_names_turn_out_to_be_one_customer_the_hold_wins(app, held):
    for name in (LID, PHONE):
        app.event("evolution", evolution_message, phone=name)
    app.event("evolution", evolution_phone_reply, phone=held)
    assert (
        app.event("evolution", evolution_message, phone=LID, alt=f"{PHONE[1:]}@s.whatsapp.net")[
            "reason"
        ]
        == "human_owns"
    )
    assert not app.check(LID)["ok"]
    assert not app.check(PHONE)["ok"]
    app.release(LID)
    assert app.check(PHONE)["ok"]


def test_a_customer_needs_no_phone_number(app):
    (answer,) = app.event("whatsapp", whatsapp_message, phone=None, user_id=USER_ID)
    assert (answer["ok"], answer["conversation"], answer["contact"]["phone"]) == (
        True,
        USER_ID,
        None,
    )
    app.event("whatsapp", whatsapp_echo, user_id=USER_ID)
    assert not app.check(USER_ID)["ok"]


def test_chatwoot_links_a_business_scoped_id(app):
    app.chatwoot(agent_reply, phone=None, contact_source_id=USER_ID)
    assert app.check(USER_ID)["held_as"] == "3:42"


def test_a_number_typed_into_the_widget_links_nothing(app, clock):
    body = chatwoot("04", at=clock.now)
    body["conversation"]["channel"] = "Channel::WebWidget"
    app.chatwoot(body)
    assert passing(app) == ["3:43", PHONE]


def test_a_reply_older_than_a_release_under_the_other_name_does_not_lock(linked, clock):
    linked.release(PHONE)
    linked.chatwoot(agent_reply, at=clock.now - 0.5)
    clock.advance(5)
    linked.chatwoot(resolve)
    linked.event("whatsapp", whatsapp_echo, at=clock.now - 3)
    assert passing(linked) == ["3:42", "3:43", PHONE]


def test_a_lock_under_the_other_name_is_no_reply_to_a_request(linked, clock):
    linked.lock(PHONE, owner="ana")
    linked.request(PHONE)
    linked.lock("3:42", owner="ana")
    clock.advance(1801)
    assert linked.check(PHONE)["mode"] == "handoff_pending"


def test_a_request_at_an_address_stops_the_bot_in_all_its_conversations(linked):
    linked.lock("3:43")
    linked.request(PHONE)
    assert passing(linked) == []


@pytest.mark.parametrize("handoff", ["before", "after", "lasting"])
def test_linking_ends_a_ticket_only_if_it_is_older_than_the_other_names_handoff(
    app, clock, handoff
):
    def hand_off():
        app.lock(LID)
        if handoff != "lasting":
            app.release(LID)
        clock.advance(2)

    if handoff != "after":
        hand_off()
    job = app.event("evolution", evolution_message)
    clock.advance(1)
    if handoff == "after":
        hand_off()
    app.event("evolution", evolution_message, alt=LID, message={"reactionMessage": {}})
    reason = {"before": None, "after": "stale_epoch", "lasting": "human_owns"}[handoff]
    assert app.post("/v1/check", ticket=job["ticket"])["reason"] == reason


def test_a_ticket_for_a_name_never_seen_does_not_outlive_the_others_handoff(app):
    ticket = app.check(LID)["ticket"]
    app.lock(PHONE)
    app.release(PHONE)
    app.event("evolution", evolution_message, alt=LID, message={"reactionMessage": {}})
    assert app.post("/v1/check", ticket=ticket)["reason"] == "stale_epoch"
