"""The three lists, health and metrics."""

import pytest

from tests.support import webhooks


def listed(app, **filters):
    return [item["conversation"] for item in app.get("/v1/conversations", **filters)["items"]]


def test_conversations_are_filtered_by_mode_and_owner(app):
    app.lock("3:1", owner="ana")
    app.request("3:2")
    app.lock("3:3", owner="ben")
    app.release("3:3")
    assert listed(app) == ["3:3", "3:2", "3:1"]
    assert listed(app, mode="held") == ["3:2", "3:1"]
    assert listed(app, mode="handoff_pending") == ["3:2"]
    assert listed(app, mode="bot") == ["3:3"]
    assert listed(app, owner="ana") == listed(app, conversation="human_mode:3:1") == ["3:1"]


def test_an_expired_lease_is_not_listed_as_held(app, clock):
    app.lock(ttl=5)
    clock.advance(5)
    assert listed(app, mode="held") == []


@pytest.mark.parametrize(
    "query", ["marta", "REYES", "Márta Rey", "Reyes, Marta", "42", "0143", "+1 202 555 0143"]
)
def test_a_customer_is_found_by_name_phone_or_id(app, query):
    app.chatwoot(webhooks.customer_message)
    app.lock("3:7")
    found = listed(app, q=query)
    assert "3:42" in found
    assert "3:7" not in found


@pytest.mark.parametrize("query", ["Marta Lopez", "%", "_", "' OR 1=1 --", "\\"])
def test_a_search_is_only_text_and_finds_no_one_else(app, query):
    app.chatwoot(webhooks.customer_message)
    assert listed(app, q=query) == []


@pytest.mark.parametrize("path", ["/v1/conversations", "/v1/history", "/v1/alerts"])
def test_a_cursor_walks_every_item_once_while_more_arrive(app, path):
    for number in range(1, 6):
        app.request(f"3:{number}")
    seen, page = [], {"next": ""}
    while page["next"] is not None:
        page = app.get(path, limit=2, cursor=page["next"])
        seen += [item["conversation"] for item in page["items"]]
        app.request(f"4:{len(seen)}")
    assert seen == ["3:5", "3:4", "3:3", "3:2", "3:1"]


def test_health_needs_a_recent_sweep(app, clock):
    app.tick()
    assert app.call("GET", "/healthz", None).json["ok"]
    clock.advance(16)
    response = app.call("GET", "/healthz", None)
    assert (response.status_code, response.json["error"]["code"]) == (503, "sweep_stalled")


def test_metrics_come_from_the_store_so_every_worker_agrees(make_app, receiver, clock):
    app = make_app(receiver)
    stale = app.check()["ticket"]
    app.request()
    clock.advance(20)
    app.lock()
    app.post("/v1/claim", ticket=stale, text="Too late")
    app.post("/v1/claim", ticket=app.check("3:43")["ticket"], text="Hi")
    app.tick(deliver=False)
    clock.advance(2)
    lines = make_app(receiver).call("GET", "/metrics").text.splitlines()
    assert {
        'handoff_conversations{mode="bot"} 1',
        'handoff_conversations{mode="handoff_pending"} 0',
        'handoff_conversations{mode="human"} 1',
        'handoff_intents{state="sending"} 1',
        'handoff_proposals_refused_total{reason="human_owns"} 1',
        'handoff_time_to_human_seconds_bucket{le="5"} 0',
        'handoff_time_to_human_seconds_bucket{le="30"} 1',
        "handoff_time_to_human_seconds_sum 20",
        "handoff_alert_backlog 1",
        "handoff_last_sweep_age_seconds 2",
    } <= set(lines)
