"""What each of Chatwoot's webhooks does to a conversation."""

import json
import time
from itertools import permutations

import pytest

from handoff.channels import chatwoot as channel
from tests.support import webhooks
from tests.support.webhooks import PHONE, agent_reply, customer_message, resolve, status_change

ROUTE = "/v1/events/chatwoot"


@pytest.mark.parametrize(
    ("sample", "author", "owner"),
    [
        ("01", "customer", None),
        ("02", "customer", None),
        ("04", "human", "chatwoot:5"),
        ("05", "note", None),
        ("06", "bot", None),
        ("07", "bot", None),
        ("08", "automation", None),
        ("09", "human", "chatwoot:5"),
        ("11", "automation", None),
        ("12", "automation", None),
        ("15", "human", "phone"),
        ("16", "human", "phone"),
        *[(sample, "none", None) for sample in ("18", "20", "22", "23", "24", "26", "27", "28")],
    ],
)
def test_every_author_is_told_apart(make_app, sample, author, owner):
    answer = make_app(CHATWOOT_BOT_USER_IDS=8).chatwoot(webhooks.chatwoot, sample)
    assert (answer["author"], answer["owner"]) == (author, owner)
    assert answer["ok"] is answer["bot_may_reply"] is (author == "customer")


@pytest.mark.parametrize(
    "fields",
    [
        {"sender": None},
        {"additional_attributes": {"campaign_id": 4}},
        {"content_type": "input_csat"},
        {"sender": {"id": 5, "name": "Captain", "type": "captain_assistant"}},
        {"event": "message_updated"},
    ],
)
def test_what_only_looks_like_a_reply_does_not_take_over(app, fields):
    assert app.chatwoot(agent_reply, **fields)["mode"] == "bot"


@pytest.mark.parametrize(
    ("fields", "owner"),
    [
        ({"content_attributes": [], "additional_attributes": [], "new_field": 1}, "chatwoot:5"),
        ({"additional_attributes": {"template_params": {"name": "hello"}}}, "chatwoot:5"),
        ({"content": None}, "chatwoot:5"),
        ({"sender": None, "content_attributes": {"external_sender_name": "WhatsApp"}}, "phone"),
    ],
)
def test_odd_replies_still_take_over(app, fields, owner):
    assert app.chatwoot(agent_reply, **fields)["owner"] == owner


def test_the_business_phone_outranks_the_list_of_bot_users(make_app):
    app = make_app(CHATWOOT_BOT_USER_IDS=webhooks.sample("16")["sender"]["id"])
    assert app.chatwoot(webhooks.chatwoot, "16")["owner"] == "phone"


def test_a_customers_message_gives_a_ticket_and_says_who_wrote(app):
    answer = app.chatwoot(customer_message, "Where is my bike?", id=7)
    assert (answer["text"], answer["inputs"][0]["id"]) == ("Where is my bike?", "7")
    assert (answer["inbox_id"], answer["revision"], answer["epoch"]) == (7, 1, 0)
    contact_id = webhooks.sample("01")["sender"]["id"]
    assert answer["contact"] == {"id": contact_id, "name": "Marta Reyes", "phone": PHONE}
    assert app.post("/v1/check", ticket=answer["ticket"])["ok"]


def test_a_reply_silences_the_bot_by_id_and_by_phone(app):
    app.chatwoot(agent_reply)
    assert app.chatwoot(customer_message)["reason"] == "human_owns"
    assert app.check("human_mode:human_mode:+1 202 555 0143")["held_as"] == "3:42"


def test_a_lease_runs_from_the_replys_own_time(app, clock):
    assert app.chatwoot(agent_reply, at=clock.now - 600)["ttl"] == 1200
    assert app.chatwoot(agent_reply, at=clock.now - 900)["ttl"] == 1200
    assert app.chatwoot(agent_reply, at=clock.now + 9000)["ttl"] == 1800


def test_another_agents_reply_takes_it_with_the_same_lease(app, clock):
    app.lock(owner="chatwoot:5", ttl=100)
    clock.advance(10)
    answer = app.chatwoot(agent_reply, user=6)
    assert (answer["owner"], answer["epoch"], answer["ttl"]) == ("chatwoot:6", 2, 100)


@pytest.mark.parametrize(
    ("build", "options", "ttl"),
    [
        (webhooks.typing, {}, 1800),
        (webhooks.typing, {"private": True}, 1800),
        (webhooks.note, {}, 1800),
        (webhooks.typing, {"on": False}, 1700),
        (webhooks.bot_reply, {}, 1700),
        (customer_message, {}, 1700),
    ],
)
def test_only_a_person_at_work_renews(app, clock, build, options, ttl):
    app.chatwoot(agent_reply)
    clock.advance(100)
    answer = app.chatwoot(build, **options)
    assert (answer["ttl"], answer["epoch"]) == (ttl, 1)


def test_a_repeated_reply_does_not_lock_again(app, clock):
    reply = agent_reply(at=clock.now)
    app.chatwoot(reply)
    app.release()
    assert app.chatwoot(reply)["mode"] == "bot"


def test_a_reply_older_than_a_release_does_not_lock_even_if_the_bot_had_it(app, clock):
    app.release()
    assert app.chatwoot(agent_reply, at=clock.now - 1)["mode"] == "bot"


def bot_webhooks_resolve(**options):
    return webhooks.chatwoot("26", **options)


def transition_to_resolved(**options):
    return status_change("resolved", **options)


@pytest.mark.parametrize("build", [resolve, bot_webhooks_resolve, transition_to_resolved])
def test_resolving_releases(app, clock, build):
    app.chatwoot(agent_reply)
    clock.advance(1)
    answer = app.chatwoot(build)
    assert (answer["mode"], answer["epoch"], answer["bot_may_reply"]) == ("bot", 2, False)
    assert app.check(PHONE)["ok"]


def test_one_resolve_reported_three_ways_counts_once_and_ends_open_tickets(app, clock):
    ticket = app.chatwoot(customer_message)["ticket"]
    clock.advance(1)
    for build in (resolve, bot_webhooks_resolve, transition_to_resolved):
        assert app.chatwoot(build)["epoch"] == 1
    assert app.post("/v1/check", ticket=ticket)["reason"] == "stale_epoch"


@pytest.mark.parametrize("step", [1, -1])
def test_a_resolve_whose_webhook_was_built_after_the_next_reply_does_not_undo_it(app, clock, step):
    reply = agent_reply(at=clock.now + 0.5)
    late = resolve(at=clock.now + 0.52) | {"messages": reply["conversation"]["messages"]}
    clock.advance(1)
    for body in [reply, late][::step]:
        app.chatwoot(body)
    assert app.check()["reason"] == "human_owns"

    # Had the resolve come second, as in a macro, its other report says so.
    assert app.chatwoot(transition_to_resolved, at=clock.now - 0.48)["mode"] == "bot"


def test_a_resolve_some_seconds_after_the_last_reply_needs_no_other_report(app, clock):
    app.chatwoot(reply := agent_reply(at=clock.now))
    clock.advance(2)
    assert app.chatwoot(resolve, messages=reply["conversation"]["messages"])["mode"] == "bot"


def test_a_late_resolve_does_not_drop_the_answer_to_a_newer_message(app, clock):
    ticket = app.chatwoot(customer_message)["ticket"]
    app.chatwoot(resolve, at=clock.now - 1)
    assert app.post("/v1/check", ticket=ticket)["ok"]


def test_a_status_shown_in_another_event_releases_nothing(app, clock):
    app.lock()
    clock.advance(1)
    app.chatwoot(webhooks.label_change, ["vip"], status="resolved")
    assert app.chatwoot(webhooks.bot_reply, status="resolved")["mode"] == "human"


@pytest.mark.parametrize(("setting", "mode"), [("resolved", "human"), ("resolved,pending", "bot")])
def test_pending_releases_only_where_it_is_set_to(make_app, clock, setting, mode):
    app = make_app(CHATWOOT_RELEASE_ON=setting)
    app.lock()
    clock.advance(1)
    assert app.chatwoot(status_change, "pending")["mode"] == mode


@pytest.mark.parametrize(
    ("times", "owner"),
    [
        ({"reply": 1, "resolve": 2}, None),
        ({"resolve": 1, "reply": 2}, "chatwoot:5"),
        ({"resolve": 1, "reply": 1}, "chatwoot:5"),
        ({"reply": 1, "resolve": 2, "other": 3}, "chatwoot:6"),
        ({"other": 1, "reply": 2, "resolve": 3}, None),
        ({"resolve": 1, "other": 2, "reply": 3}, "chatwoot:5"),
    ],
)
def test_every_ordering_ends_as_the_events_own_times_imply(app, clock, times, owner):
    builders = {"reply": agent_reply, "resolve": resolve, "other": agent_reply}
    start = clock.now - 10
    twice = [*times, *list(times)[: 4 - len(times)]]
    for number, order in enumerate(sorted(set(permutations(twice))), 1):
        bodies = {
            name: builders[name](
                at=start + at, conversation=number, phone=None, user=6 if name == "other" else None
            )
            for name, at in times.items()
        }
        for name in order:
            app.chatwoot(bodies[name])
        assert app.check(f"3:{number}")["owner"] == owner, order


def test_n8ns_webhook_item_may_be_passed_on_whole(app, clock):
    item = {"headers": {"host": "n8n"}, "query": {}, "body": agent_reply(at=clock.now)}
    assert app.post(ROUTE, item)["mode"] == "human"


def test_an_old_release_gets_its_account_from_the_url(app):
    body = webhooks.sample("21")
    assert "account_id" in app.error(ROUTE, body)
    assert app.post(f"{ROUTE}?account_id=9", body)["conversation"] == f"9:{body['id']}"


@pytest.mark.parametrize("event", ["contact_updated", "macro.executed", "something_new"])
def test_an_unknown_event_changes_nothing(app, event):
    assert app.post(ROUTE, {"event": event, "id": "x"})["reason"] == "not_for_bot"
    assert app.get("/v1/conversations")["items"] == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"id": "x"}, "id"),
        ({"conversation": None}, "conversation"),
        ({"created_at": "x"}, "created"),
    ],
)
def test_a_malformed_webhook_names_the_cause(app, change, named):
    assert named in app.error(ROUTE, agent_reply() | change)


@pytest.mark.parametrize(
    ("secret", "age", "status"), [("second", 0, 200), ("wrong", 0, 401), ("second", 400, 401)]
)
def test_a_fresh_valid_signature_counts_as_an_events_key(make_app, clock, secret, age, status):
    app = make_app(CHATWOOT_WEBHOOK_SECRET="first,second")
    body, at = json.dumps(agent_reply(at=clock.now)).encode(), str(int(time.time()) - age)
    headers = {"X-Chatwoot-Timestamp": at, "X-Chatwoot-Signature": channel.sign(secret, at, body)}
    assert app.call("POST", ROUTE, None, data=body, headers=headers).status_code == status
    assert app.check()["ok"] is (status == 401)


def test_the_signature_is_chatwoots_own_scheme():
    # printf '1700000000.{}' | openssl dgst -sha256 -hmac secret
    digest = "b8569b78799ff9e3cbff0fc2d63a33a2b57f3282abd07c37ae5e8e7d79a5f163"
    assert channel.sign("secret", "1700000000", b"{}") == f"sha256={digest}"
