"""The Redis recipe's four cases, through the drop-in and through the guarded bot."""

import shutil
from contextlib import closing
from datetime import datetime

import apsw
import pytest

from tests.support import webhooks
from tests.support.webhooks import agent_reply, customer_message

PHONE_KEY = "=human_mode:human_mode:{{ $json.body.conversation.meta.sender.phone_number }}"
BY_PHONE = {"bodyParameters": {"parameters": [{"name": "conversation", "value": PHONE_KEY}]}}
BOTH = pytest.mark.parametrize("workflow", ["check-lock-release", "chatwoot-bot"])


def answers(flow, **options):
    """Whether the customer's next message gets through to the bot."""
    run = flow.run(customer_message(**options))
    assert run.status == "success", run.error
    return "Your bot" in run.output or ("Send" in run.output and run.output["Send"][0]["ok"])


@BOTH
def test_hh01_an_agents_reply_silences_the_bot_in_that_conversation(shop, workflow):
    server, flow = shop.start(), shop.publish(workflow)
    assert answers(flow)

    flow.run(agent_reply())

    assert not answers(flow)
    assert not answers(flow)
    assert server.get("/v1/check", conversation="3:42")["reason"] == "human_owns"
    assert answers(flow, conversation=43, phone="+12025550144")


def test_hh01_the_drop_in_works_with_the_recipes_phone_key(shop):
    shop.start()
    flow = shop.publish("check-lock-release", {"Check": BY_PHONE, "Lock": BY_PHONE})
    assert answers(flow)

    flow.run(agent_reply())

    assert not answers(flow, phone="1 (202) 555-0143")
    assert answers(flow, phone="+12025550144")


def test_hh01_a_reply_seen_as_an_event_silences_a_check_by_phone(shop):
    shop.start()
    by_phone = shop.publish("check-lock-release", {"Check": BY_PHONE})
    assert answers(by_phone)

    shop.publish("chatwoot-bot").run(agent_reply())

    assert not answers(by_phone)


@BOTH
def test_hh02_the_alert_comes_before_the_lease_ends_and_then_the_bot_answers(shop, workflow):
    alerts, flow = shop.publish("alerts"), shop.publish(workflow)
    server = shop.start(TTL=20, ALERT_BEFORE=10, ALERT_URL=alerts.url)

    flow.run(agent_reply())

    warning, ending = (run.output["Alert"][0]["body"] for run in alerts.finished(2))
    assert (warning["type"], warning["conversation"]) == ("lease_expiring", "3:42")
    told = shop.team_chat.deliveries[0]
    assert told.text == warning["text"]
    assert told.at < datetime.fromisoformat(warning["expires_at"]).timestamp()
    assert ending["type"] == "lease_expired"
    assert server.get("/v1/check", conversation="3:42")["mode"] == "bot"
    assert answers(flow)


@BOTH
def test_hh03_a_release_or_a_resolve_brings_the_bot_back_at_once(shop, workflow):
    server, flow = shop.start(), shop.publish(workflow)
    flow.run(agent_reply())
    assert not answers(flow)
    server.post("/v1/release", conversation="3:42")
    assert answers(flow)

    flow.run(agent_reply())
    assert not answers(flow)
    flow.run(webhooks.resolve())
    assert answers(flow)


@pytest.mark.parametrize("failure", ["stopped", "storage missing", "storage locked"])
def test_hh04_without_handoff_the_run_ends_and_the_bot_says_nothing(shop, failure):
    server = shop.start()
    flows = {"Check": shop.publish("check-lock-release")}
    flows["Ask Handoff"] = shop.publish("chatwoot-bot")
    if failure == "stopped":
        server.stop()
    elif failure == "storage missing":
        shutil.rmtree(server.data)
    else:
        writer = shop.stack.enter_context(closing(apsw.Connection(str(server.database))))
        writer.set_busy_timeout(5000)
        writer.execute("BEGIN IMMEDIATE")

    for flow in flows.values():
        flow.post(customer_message())

    for asking, flow in flows.items():
        (run,) = flow.finished(1)
        assert (run.status, run.last_node) == ("error", asking)
        # The guarded bot makes three tries, each of which may wait for the database's lock.
        assert run.seconds < 30
    assert shop.model.requests == shop.chatwoot.deliveries == []


def test_the_drop_in_locks_for_people_only(shop):
    server, flow = shop.start(), shop.publish("check-lock-release")
    not_people = [
        *(webhooks.chatwoot(sample) for sample in ("05", "06", "08", "11", "12", "18", "22", "27")),
        agent_reply(additional_attributes={"campaign_id": 1}),
        agent_reply(content_attributes={"handoff_intent_id": "sent-by-handoff"}),
        agent_reply(event="message_updated"),
    ]
    for body in not_people:
        flow.post(body)
    runs = flow.finished(len(not_people))
    assert {(run.status, run.last_node) for run in runs} == {("success", "Who is it?")}
    assert answers(flow)

    flow.run(webhooks.chatwoot("15"))

    assert server.get("/v1/check", conversation="3:42")["mode"] == "human"


def test_an_alert_that_does_not_reach_the_team_is_delivered_again(shop):
    alerts = shop.publish("alerts")
    server = shop.start(ALERT_URL=alerts.url)
    shop.team_chat.fail("500")

    server.post("/v1/request", conversation="3:42", reason="<!channel> @all: refund a@example.com")

    failed, retried = alerts.finished(2)
    assert (failed.status, retried.status) == ("error", "success")
    assert failed.output["Alert"][0]["body"]["id"] == retried.output["Alert"][0]["body"]["id"]
    (text,) = shop.team_chat.texts
    assert "&lt;!channel> @\u200ball: refund a@example.com" in text
