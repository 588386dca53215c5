"""The guarded bot of each channel: bursts, duplicates and takeovers from the phone."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest
import requests

from tests.support import providers, webhooks
from tests.support.n8n import Flow, node
from tests.support.server import until


@dataclass
class Bot:
    name: str
    flow: Flow
    provider: providers.StandIn
    message: Callable
    phone_reply: Callable
    echo: Callable


@pytest.fixture(params=["chatwoot", "whatsapp-cloud", "evolution"])
def bot(request, shop):
    """A bot that has answered once, so that Handoff knows its replies use the gate."""
    channels = {
        "chatwoot": (
            shop.chatwoot,
            webhooks.customer_message,
            partial(webhooks.chatwoot, "15"),
            shop.chatwoot.echo,
        ),
        "whatsapp-cloud": (
            shop.whatsapp,
            webhooks.whatsapp_message,
            webhooks.whatsapp_echo,
            lambda sent: webhooks.whatsapp_status(sent.id),
        ),
        "evolution": (
            shop.evolution,
            webhooks.evolution_message,
            webhooks.evolution_phone_reply,
            shop.evolution.echo,
        ),
    }
    shop.start()
    name = f"{request.param}-bot"
    bot = Bot(name, shop.publish(name), *channels[request.param])
    run = bot.flow.run(bot.message('Is the "city" bike in?\nSize M'))
    assert bot.provider.texts == ['Reply to: Is the "city" bike in?\nSize M'], run
    assert bot.flow.run(bot.echo(bot.provider.deliveries.pop())).status == "success"
    shop.model.deliveries.clear()
    return bot


def post_burst(shop, bot, *texts):
    """300 ms apart. A busy n8n can be seconds late, so keep their order and lengthen `wait`."""
    query = node(shop.workflow(bot.name), "Ask Handoff")["parameters"]["queryParameters"]
    next(each for each in query["parameters"] if each["name"] == "wait")["value"] = "6"
    bot.flow = shop.publish(bot.name, {"Ask Handoff": {"queryParameters": query}})

    def revision():
        return max(c["revision"] for c in shop.server.get("/v1/conversations")["items"])

    for expected, text in enumerate(texts, revision() + 1):
        due = time.monotonic() + 0.3
        bot.flow.post(bot.message(text))
        until(lambda expected=expected: revision() == expected)
        time.sleep(max(due - time.monotonic(), 0))


def test_three_quick_messages_get_one_reply_that_saw_them_all(shop, bot):
    post_burst(shop, bot, "one", "two", "three")

    assert {run.status for run in bot.flow.finished(3)} == {"success"}
    assert [prompt.split() for prompt in shop.model.texts] == [["one", "two", "three"]]
    assert bot.provider.texts == [f"Reply to: {shop.model.texts[0]}"]


def test_a_fourth_message_drops_the_reply_being_written_and_loses_nothing(shop, bot):
    post_burst(shop, bot, "one", "two")
    with shop.while_the_model_writes(bot.flow, bot.message("three")):
        bot.flow.post(bot.message("four"))
        until(lambda: len(shop.model.texts) == 2, 45)

    sends = [run.output["Send"][0] for run in bot.flow.finished(4) if "Send" in run.output]
    assert [send["ok"] for send in sends] == [False, True]
    assert sends[0]["reason"] == "superseded"
    assert shop.model.texts[1].split() == ["one", "two", "three", "four"]
    assert bot.provider.texts == [f"Reply to: {shop.model.texts[1]}"]


def test_a_webhook_delivered_ten_times_at_once_is_answered_once(shop, bot):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(bot.flow.post, [bot.message("again")] * 10))

    assert {run.status for run in bot.flow.finished(10)} == {"success"}
    assert shop.model.texts == ["again"]
    assert bot.provider.texts == ["Reply to: again"]


def test_a_reply_from_the_phone_takes_over_under_any_spelling_of_the_number(shop, bot):
    with shop.while_the_model_writes(bot.flow, bot.message("Anyone?", phone="+5531988880000")):
        bot.flow.run(bot.phone_reply(phone="+553188880000"))
    (stopped,) = bot.flow.finished(1)
    ignored = bot.flow.run(bot.message("Thanks", phone="+5531988880000"))

    assert stopped.output["Send"][0]["reason"] == "human_owns"
    assert (ignored.status, ignored.last_node) == ("success", "Ask Handoff")
    assert bot.provider.deliveries == []
    assert shop.server.get("/v1/check", conversation="+55 31 98888-0000")["reason"] == "human_owns"


def test_mexico_and_argentina_match_either_way_and_a_landline_stays_apart(shop, bot):
    cases = [
        ("+5215512345678", "+52 55 1234 5678", "human_owns"),
        ("+541123456789", "+54 9 11 2345-6789", "human_owns"),
        ("+553132220000", "+55 31 93222-0000", None),
    ]
    for number, (replied_to, checked, reason) in enumerate(cases, 50):
        where = {"conversation": number} if bot.name == "chatwoot-bot" else {}
        bot.flow.run(bot.phone_reply(phone=replied_to, **where))

        assert shop.server.get("/v1/check", conversation=replied_to)["reason"] == "human_owns"
        assert shop.server.get("/v1/check", conversation=checked)["reason"] == reason


def test_a_reply_and_a_resolve_count_by_their_own_times_however_they_arrive(shop):
    server, flow = shop.start(), shop.publish("chatwoot-bot")
    for number, (replied, mode) in enumerate([(-20, "bot"), (-5, "human")] * 2, 1):
        now, where = time.time(), {"conversation": number, "phone": f"+1202555010{number}"}
        both = [webhooks.agent_reply(at=now + replied, **where)]
        both.insert(number > 2, webhooks.resolve(at=now - 10, **where))

        for body in both * 2:
            flow.run(body)

        assert server.get("/v1/check", conversation=f"3:{number}")["mode"] == mode


def test_each_customer_in_one_whatsapp_batch_gets_their_own_reply(shop):
    shop.start().post("/v1/lock", conversation="+12025550101")
    phones = ["+12025550101", "+12025550102", "+12025550103"]
    batch = webhooks.whatsapp_batch(*(webhooks.whatsapp_message(p, phone=p) for p in phones))

    shop.publish("whatsapp-cloud-bot").run(batch)

    sent = sorted((each.to, each.text) for each in shop.whatsapp.deliveries)
    assert sent == [(phone, f"Reply to: {phone}") for phone in phones[1:]]


def test_the_whatsapp_bot_answers_metas_verification(shop):
    flow = shop.publish("whatsapp-cloud-bot")
    query = {"hub.mode": "subscribe", "hub.verify_token": "any", "hub.challenge": "1158201444"}

    response = requests.get(flow.url, params=query, timeout=30)

    assert (response.status_code, response.text) == (200, "1158201444")
    assert response.headers["Content-Type"].startswith("text/plain")
    assert flow.finished(1)[0].last_node == "Verify"
