"""Keys, roles and grants."""

import pytest

from handoff.usecases import access
from tests.support import webhooks
from tests.support.server import KEY

MAY = {
    "GET /v1/check": {"bot", "agent"},
    "POST /v1/lock": {"agent"},
    "POST /v1/request": {"bot"},
    "POST /v1/release": {"agent"},
    "POST /v1/send": {"bot", "agent"},
    "POST /v1/claim": {"bot", "agent"},
    "POST /v1/complete": {"bot", "agent"},
    "POST /v1/authorize": {"bot", "agent"},
    "GET /v1/conversations": {"agent"},
    "GET /v1/history": {"agent"},
    "GET /v1/alerts": {"agent"},
    "GET /metrics": {"agent"},
    **{
        f"POST /v1/events/{c}": {"events"} for c in ("chatwoot", "whatsapp", "evolution", "message")
    },
}


@pytest.mark.parametrize("role", access.ROLES)
def test_each_role_may_make_its_own_calls_and_no_others(app, role):
    key = app.key(role)
    allowed = {call for call in MAY if app.call(*call.split(), key).status_code != 403}
    assert allowed == {call for call, roles in MAY.items() if role in {"workflow", *roles}}


@pytest.mark.parametrize("key", [None, "not-the-key", "clé"])
def test_every_call_needs_a_key(app, key):
    assert {app.call(*call.split(), key).status_code for call in MAY} == {401}


@pytest.mark.parametrize(
    "headers",
    [{"X-API-Key": KEY}, {"Authorization": f"bearer  {KEY} "}, {"X-API-Key": f"Bearer {KEY}"}],
)
def test_a_key_goes_in_either_header(app, headers):
    assert app.call("GET", "/v1/alerts", None, headers=headers).status_code == 200


def test_only_an_events_key_is_accepted_in_the_url_and_it_learns_nothing(app, clock):
    body = webhooks.agent_reply(at=clock.now)
    assert "events key" in app.error(f"/v1/events/chatwoot?token={KEY}", body, None, 403)
    assert app.check()["ok"]
    answer = app.post(f"/v1/events/chatwoot?token={app.key('events')}", body, None)
    assert answer == {"received": True, "bot_may_reply": False}
    assert not app.check()["ok"]


def test_a_removed_key_stops_working_at_once(app):
    key = app.key("agent", "ana")
    app.service.run(access.remove_key, "ana")
    assert app.call("GET", "/v1/alerts", key).status_code == 401


def test_an_agent_acts_under_its_own_name_only(app):
    key = app.key("agent", "ana")
    assert "'ana'" in app.error("/v1/lock", None, key, 403, conversation="3:42", owner="ben")
    assert app.lock(key=key)["owner"] == "ana"
    app.release(key=key)
    assert [entry["requested_by"] for entry in app.history()] == ["ana", "ana"]


def test_a_bot_key_cannot_speak_as_a_person_nor_an_agents_as_the_bot(app):
    app.lock(owner="ana")
    proposal = {"conversation": "3:42", "epoch": 1, "intent_id": "a", "text": "Hi"}
    app.error("/v1/claim", proposal | {"actor": "human", "owner": "ana"}, app.key("bot"), 403)
    agent = app.key("agent", "ana")
    app.error("/v1/claim", proposal | {"actor": "bot"}, agent, 403)
    assert app.post("/v1/claim", proposal, agent)["intent"]["owner"] == "ana"


def authorize(app, **fields):
    return app.post("/v1/authorize", conversation="3:42", action="refund", **fields)["reason"]


def test_an_action_needs_a_grant_and_the_conversation(app):
    assert authorize(app, actor="bot") == "not_permitted"
    app.service.run(access.grant, "bot", "Refund")
    assert authorize(app, actor="bot") is None
    assert authorize(app, actor="human", owner="ana") == "not_human_owned"
    app.lock(owner="ana")
    assert authorize(app, actor="bot") == "human_owns"
    assert authorize(app, actor="human", owner="ana") == "not_permitted"
    app.service.run(access.grant, "ana", "refund")
    assert authorize(app, actor="human", owner="ana") is None
    assert authorize(app, actor="human", owner="ben") == "wrong_owner"


def test_a_proposal_with_an_action_needs_the_grant(app):
    proposal = {"ticket": app.check()["ticket"], "text": "Refunded.", "action": "refund"}
    app.service.run(access.grant, "bot", "refund")
    app.service.run(access.revoke, "bot", "refund")
    assert app.post("/v1/claim", proposal)["reason"] == "not_permitted"
    app.service.run(access.grant, "bot", "refund")
    assert app.post("/v1/claim", proposal)["ok"]


@pytest.mark.parametrize(
    "typed", ["Jose\u0301 Nu\u0301n\u0303ez", "José\u00a0Núñez", "José  Núñez\n"]
)
def test_a_name_that_looks_the_same_is_the_same_owner(app, typed):
    app.lock(owner="José Núñez")
    app.service.run(access.grant, typed, "refund")
    for key in (KEY, app.key("agent", typed)):
        renewed = app.post("/v1/lock", key=key, conversation="3:42", owner=typed)
        assert (renewed["ok"], renewed["owner"], renewed["epoch"]) == (True, "José Núñez", 1)
    asked = {"conversation": "3:42", "actor": "human", "owner": "José Núñez", "action": "refund"}
    assert app.post("/v1/authorize", asked)["ok"]
    assert len(app.get("/v1/conversations", owner=typed)["items"]) == 1
