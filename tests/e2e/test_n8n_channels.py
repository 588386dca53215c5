"""The guarded bot of each channel: bursts, duplicates and takeovers from the phone."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest
import requests

from tests.support import providers, webhooks
from tests.support.n8n import Flow
from tests.support.server import until


@dataclass
class Bot:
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
    bot = Bot(shop.publish(f"{request.param}-bot"), *channels[request.param])
    run = bot.flow.run(bot.message('Is the "city" bike in?\nSize M'))
    assert bot.provider.texts == ['Reply to: Is the "city" bike in?\nSize M'], run
    assert bot.flow.run(bot.echo(bot.provider.deliveries.pop())).status == "success"
    shop.model.deliveries.clear()
    return bot


def post_burst(bot, *texts):
    for text in texts:
        bot.flow.post(bot.message(text))
        time.sleep(0.3)


def test_three_quick_messages_get_one_reply_that_saw_them_all(shop, bot):
    post_burst(bot, "one", "two", "three")

    assert {run.status for run in bot.flow.finished(3)} == {"success"}
    assert [prompt.split() for prompt in shop.model.texts] == [["one", "two", "three"]]
    assert bot.provider.texts == [f"Reply to: {shop.model.texts[0]}"]


def test_a_fourth_message_drops_the_reply_being_written_and_loses_nothing(shop, bot):
    post_burst(bot, "one", "two")
    with shop.while_the_model_writes(bot.flow, bot.message("three")):
        bot.flow.post(bot.message("four"))
        until(lambda: len(shop.model.texts) == 2)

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


def test_the_whatsapp_bot_answers_metas_verification(shop):
    flow = shop.publish("whatsapp-cloud-bot")
    query = {"hub.mode": "subscribe", "hub.verify_token": "any", "hub.challenge": "1158201444"}

    response = requests.get(flow.url, params=query, timeout=5)

    assert (response.status_code, response.text) == (200, "1158201444")
    assert response.headers["Content-Type"].startswith("text/plain")
    assert flow.finished(1)[0].last_node == "Verify"
