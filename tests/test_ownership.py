"""The table of ownership, row by row."""

import pytest


def state(answer):
    return answer["mode"], answer["owner"], answer["epoch"], answer["ttl"]


def test_a_conversation_never_seen_is_the_bots(app):
    answer = app.check()
    assert answer.pop("ticket")
    assert answer == {
        "ok": True,
        "reason": None,
        "message": "The bot has this conversation.",
        "bot_may_reply": True,
        "conversation": "3:42",
        "mode": "bot",
        "owner": None,
        "epoch": 0,
        "revision": 0,
        "ttl": -2,
        "expires_at": None,
        "unresolved_sends": [],
        "handback": None,
    }


def test_a_lock_silences_the_bot_in_that_conversation_only(app, clock):
    locked = app.lock(owner="Ana")
    assert (locked["ok"], locked["bot_may_reply"]) == (True, False)
    clock.advance(60)
    answer = app.check()
    assert state(answer) == ("human", "Ana", 1, 1740)
    assert (answer["ok"], answer["reason"], "ticket" in answer) == (False, "human_owns", False)
    assert answer["message"] == "Ana has this conversation for another 29 minutes."
    assert answer["expires_at"] == "2027-01-15T08:30:00.500000Z"
    assert app.check("3:43")["ok"]


def test_a_renewal_runs_from_now_for_the_leases_own_length(app, clock):
    app.lock(ttl=100)
    clock.advance(40)
    assert state(app.lock()) == ("human", "human", 1, 100)


def test_only_the_owners_explicit_ttl_shortens_a_lease(app):
    app.lock(owner="ana", ttl=-1)
    assert app.lock(owner="ana")["ttl"] == -1
    assert app.lock(owner="ben", ttl=5)["ttl"] == -1
    assert app.lock(owner="ana", ttl=5)["ttl"] == 5


def test_another_persons_lock_is_refused_and_renews(app, clock):
    app.lock(owner="ana", ttl=100)
    clock.advance(40)
    answer = app.lock(owner="ben")
    assert (answer["ok"], answer["reason"]) == (False, "held_by_other")
    assert state(answer) == ("human", "ana", 1, 100)


def test_force_keeps_the_lease_length_and_what_follows_it(app, clock):
    app.lock(owner="ana", ttl=100, on_expiry="hold")
    assert state(app.lock(owner="ben", force=True)) == ("human", "ben", 2, 100)
    clock.advance(100)
    assert state(app.check()) == ("handoff_pending", None, 3, -1)


def test_a_lease_ends_by_the_clock_with_no_sweep(app, clock):
    app.lock(ttl=100)
    clock.advance(99.9)
    assert state(app.check()) == ("human", "human", 1, 1)
    clock.advance(0.1)
    assert state(app.check()) == ("bot", None, 2, -2)
    assert app.alert_types() == ["lease_expired"]


def test_a_lock_on_an_expired_lease_commits_the_expiry_first(app, clock):
    app.lock(owner="ana", ttl=10)
    clock.advance(11)
    assert state(app.lock(owner="ben")) == ("human", "ben", 3, 1800)
    assert [entry["type"] for entry in app.history()] == ["locked", "expired", "locked"]


def test_a_request_waits_for_a_person_however_long_it_takes(app, clock):
    assert state(app.request(reason="refund")) == ("handoff_pending", None, 1, -1)
    assert state(again := app.request()) == ("handoff_pending", None, 1, -1)
    assert again["ok"]
    clock.advance(90 * 86400)
    assert app.check()["reason"] == "handoff_pending"
    assert state(app.lock(owner="ana")) == ("human", "ana", 2, 1800)
    assert app.alert_types() == ["handoff_requested"]


@pytest.mark.parametrize(("settings", "fields"), [({"REQUEST_TTL": 60}, {}), ({}, {"ttl": 60})])
def test_a_request_may_be_given_a_lease(make_app, clock, settings, fields):
    app = make_app(**settings)
    assert app.request(**fields)["ttl"] == 60
    clock.advance(60)
    assert state(app.check()) == ("bot", None, 2, -2)


def test_a_request_to_an_owner_alerts_them_and_holds_at_expiry(app, clock):
    app.lock(owner="ana", ttl=100)
    assert state(app.request()) == ("human", "ana", 1, 100)
    assert [(a["type"], a["owner"]) for a in app.alerts()] == [("handoff_requested", "ana")]
    clock.advance(100)
    assert state(app.check()) == ("handoff_pending", None, 2, -1)


def test_a_reply_to_that_request_lets_the_lease_end_as_usual(app, clock):
    app.lock(owner="ana", ttl=100)
    app.request()
    clock.advance(1)
    app.post("/v1/events/message", conversation="3:42", message_id=1, author="human", owner="ana")
    clock.advance(100)
    assert app.check()["ok"]


def test_a_release_returns_it_at_once_and_may_be_repeated(app):
    app.lock()
    for _ in range(2):
        answer = app.release()
        assert (answer["ok"], *state(answer)) == (True, "bot", None, 2, -2)


@pytest.mark.parametrize("path", ["/v1/lock", "/v1/release"])
def test_an_epoch_makes_a_command_conditional(app, path):
    app.lock()
    answer = app.post(path, conversation="3:42", epoch=0)
    assert (answer["reason"], *state(answer)) == ("stale_epoch", "human", "human", 1, 1800)
    assert app.post(path, conversation="3:42", epoch=1)["ok"]


def test_the_history_says_who_changed_what_and_why(app):
    app.request(reason="wants a refund", requested_by="n8n")
    app.lock(owner="ana", reason="billing", requested_by="lead")
    app.release(reason="done")
    fields = ("type", "mode", "owner", "epoch", "requested_by", "reason")
    assert [tuple(entry[field] for field in fields) for entry in app.history()] == [
        ("requested", "handoff_pending", None, 1, "n8n", "wants a refund"),
        ("locked", "human", "ana", 2, "lead", "billing"),
        ("released", "bot", None, 3, "workflow", "done"),
    ]


def test_a_ticket_can_be_checked_again(app):
    ticket = app.check()["ticket"]
    assert app.post("/v1/check", ticket=ticket)["ticket"] == ticket
    app.lock()
    assert app.post("/v1/check", ticket=ticket)["reason"] == "human_owns"
    app.release()
    again = app.post("/v1/check", ticket=ticket)
    assert (again["reason"], again["bot_may_reply"], again["mode"]) == ("stale_epoch", False, "bot")


def test_a_hold_survives_a_restart(make_app):
    make_app().lock(owner="ana")
    assert make_app().check()["owner"] == "ana"
