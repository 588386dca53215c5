"""Replies that are slow, retried, delayed or sent by the workflow's own node."""

import time

import pytest

from tests.support import webhooks
from tests.support.webhooks import agent_reply, customer_message

# n8n stores the run and loads it again, as it does for the hour that the file waits.
UNTIL_RESUMED = {"Wait": {"resume": "webhook"}}
FOLLOW_UP = "Is there anything else I can help with?"


@pytest.mark.parametrize("webhook", ["arrives", "is lost"])
@pytest.mark.parametrize(
    ("workflow", "gate"), [("chatwoot-bot", "Send"), ("claim-and-complete", "Claim")]
)
def test_an_agents_reply_stops_the_one_a_slow_model_is_writing(shop, workflow, gate, webhook):
    shop.start()
    flow = shop.publish(workflow)

    with shop.while_the_model_writes(flow, customer_message()):
        if webhook == "arrives":
            flow.run(agent_reply())
        else:
            shop.chatwoot.add(agent_reply())

    (run,) = flow.finished(1)
    assert (run.status, run.output[gate][0]["reason"]) == ("success", "human_owns")
    assert shop.chatwoot.deliveries == []


def test_retry_on_fail_sends_nothing_twice(shop):
    shop.start()
    flow = shop.publish("chatwoot-bot", {"Send": {"options": {"timeout": 4000}}})
    shop.chatwoot.on_delivery = lambda _: time.sleep(5)

    (retry,) = flow.run(customer_message("Hello")).output["Send"]

    assert (retry["ok"], retry["reason"]) == (True, "duplicate")
    assert shop.chatwoot.texts == ["Reply to: Hello"]


def test_the_model_is_told_what_the_person_settled(shop):
    server, flow = shop.start(), shop.publish("chatwoot-bot")
    flow.run(agent_reply())
    server.post("/v1/release", conversation="3:42", summary="Refund of 40 euros agreed.")

    flow.run(customer_message("When does it arrive?"))

    (prompt,) = shop.model.texts
    assert "Refund of 40 euros agreed." in prompt
    assert prompt.endswith("When does it arrive?")


def test_your_own_node_sends_once_and_its_outcome_is_recorded(shop):
    shop.start()
    flow = shop.publish("claim-and-complete")

    intent = flow.run(customer_message("Hello")).output["Complete"][0]["intent"]

    (sent,) = shop.chatwoot.deliveries
    assert (sent.to, sent.text) == ("3:42", "Reply to: Hello")
    assert (intent["state"], intent["provider_message_id"]) == ("sent", str(sent.id))
    assert sent.body["content_attributes"] == {"handoff_intent_id": intent["intent_id"]}


@pytest.mark.parametrize("workflow", ["chatwoot-bot", "claim-and-complete"])
def test_chatwoot_expands_nothing_that_the_model_quotes(shop, workflow):
    shop.start()
    text = "{{contact.email}} {% raw %} {{{ x }}} {ok}"

    shop.publish(workflow).run(customer_message(text))

    assert [sent.replace("\u200b", "") for sent in shop.chatwoot.texts] == [f"Reply to: {text}"]


def test_your_own_node_losing_the_answer_is_reported_as_uncertain(shop):
    shop.start()
    flow = shop.publish("claim-and-complete")
    shop.chatwoot.fail("drop")

    run = flow.run(customer_message("Hello"))

    assert run.output["Complete"][0]["intent"]["state"] == "uncertain"
    assert shop.chatwoot.texts == ["Reply to: Hello"]


def test_only_the_last_turn_is_followed_up(shop):
    shop.start()
    flow = shop.publish("follow-up", UNTIL_RESUMED)
    flow.post(customer_message("Hello"))
    flow.waiting(1)
    flow.post(customer_message("And in red?"))

    first, _ = map(flow.resume, flow.waiting(2))

    assert first.output["Follow up"][0]["reason"] == "superseded"
    assert shop.chatwoot.texts == ["Reply to: Hello", "Reply to: And in red?", FOLLOW_UP]


@pytest.mark.parametrize("meanwhile", ["handed back", "resolved"])
def test_a_follow_up_is_dropped_although_the_bot_has_the_conversation(shop, meanwhile):
    server, flow = shop.start(), shop.publish("follow-up", UNTIL_RESUMED)
    flow.post(customer_message("Hello"))
    (waiting,) = flow.waiting(1)

    if meanwhile == "resolved":
        flow.run(webhooks.resolve())
    else:
        flow.run(agent_reply())
        server.post("/v1/release", conversation="3:42")

    (refusal,) = flow.resume(waiting).output["Follow up"]
    assert (refusal["reason"], refusal["mode"]) == ("stale_epoch", "bot")
    assert shop.chatwoot.texts == ["Reply to: Hello"]


def test_the_agents_tool_asks_for_a_person_and_leaves_one_parting_message(shop):
    server, flow = shop.start(), shop.publish("ask-for-a-person")
    flow.run(customer_message("Hello"))

    flow.run(customer_message("I want a person"))
    flow.run(customer_message("Still there?"))

    assert shop.chatwoot.texts == ["Reply to: Hello", "A colleague will reply here."]
    assert server.get("/v1/check", conversation="3:42")["mode"] == "handoff_pending"
    (alert,) = server.get("/v1/alerts")["items"]
    assert alert["type"] == "handoff_requested"
    assert "Wants a person" in alert["text"]
    (tool,) = shop.model.requests[0].json["tools"]
    assert list(tool["function"]["parameters"]["properties"]) == ["reason"]
