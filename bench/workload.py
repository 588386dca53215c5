"""The calls that are timed, in an order in which each does real work, with what each must answer.

Each function yields `(label, Timed)`, and leaves its customers with the bot again.
"""

import itertools
import time

from bench.load import post
from bench.population import newcomer, words
from tests.support import webhooks

CHECK = "`check`"
LOCK = "`lock`"
EVENT = "Chatwoot event: customer's message"
CLAIM = "`claim` with `complete`"

_serial = itertools.count()


def checks(customers):
    return [post("/v1/check", {"conversation": c.conversation}) for c in customers]


def releases(customers):
    summary = "The order is replaced and leaves tomorrow."
    bodies = [{"conversation": c.conversation, "summary": summary} for c in customers]
    requests = [post("/v1/release", body) for body in bodies]
    return requests, lambda answer: answer["mode"] == "bot" and answer["handback"]


def permits(answer):
    return answer["bot_may_reply"] is True and answer["ticket"]


def in_state(state):
    return lambda answer: (
        answer["ok"] and not answer["reason"] and answer["intent"]["state"] == state
    )


def chatwoot(customers, build, rng):
    return [post("/v1/events/chatwoot", c.chatwoot(build, words(rng))) for c in customers]


def take_over(run, customers):
    """A `lock` on a conversation that the bot has, and not the renewal of one that is held."""
    before = run(checks(customers), permits).answers
    requests = [post("/v1/lock", {"conversation": c.conversation}) for c in customers]
    locked = run(requests, lambda answer: answer["ok"] and answer["mode"] == "human")
    assert [a["epoch"] for a in locked.answers] == [a["epoch"] + 1 for a in before]
    return locked


def answer_all(run, events, rng):
    tickets = [answer["ticket"] for answer in events.answers]
    claims = [post("/v1/claim", {"ticket": ticket, "text": words(rng)}) for ticket in tickets]
    completes = [
        post(
            "/v1/complete",
            {"ticket": ticket, "outcome": "sent", "provider_message_id": str(webhooks.fresh_id())},
        )
        for ticket in tickets
    ]
    return run(claims, in_state("sending")) + run(completes, in_state("sent"))


def writes(run, customers, rng):
    """`run(requests, expect)` sends them."""
    heard = run(chatwoot(customers, webhooks.customer_message, rng), permits)
    yield EVENT, heard
    yield CLAIM, answer_all(run, heard, rng)
    yield LOCK, take_over(run, customers)
    yield "`release`", run(*releases(customers))

    replies = chatwoot(customers, webhooks.agent_reply, rng)
    yield "Chatwoot event: agent takes over", run(replies, lambda a: a["reason"] == "human_owns")
    run(*releases(customers))

    new = [newcomer(next(_serial)) for _ in customers]
    heard = run(chatwoot(new, webhooks.customer_message, rng), permits)
    yield "Chatwoot event: new customer", heard
    answer_all(run, heard, rng)


def other_calls(run, customers, rng):
    """Needs a server that has the Cloud API and Evolution configured."""
    names = [{"conversation": c.conversation} for c in customers]
    yield CHECK, run(checks(customers), permits)
    asks = [post("/v1/authorize", name | {"action": "refund"}) for name in names]
    yield "`authorize`", run(asks, lambda answer: answer["ok"])
    asks = [post("/v1/request", name | {"reason": "Wants a refund"}) for name in names]
    yield "`request`", run(asks, lambda answer: answer["mode"] == "handoff_pending")
    run(*releases(customers))

    said = [
        name | {"message_id": str(webhooks.fresh_id()), "author": "customer", "text": words(rng)}
        for name in names
    ]
    heard = run([post("/v1/events/message", body) for body in said], permits)
    yield "Event from another channel", heard
    answer_all(run, heard, rng)

    # These two date a message to the second, which must not be before the release.
    later = {"at": int(time.time()) + 1}
    bodies = [webhooks.evolution_message(words(rng), phone=c.phone, **later) for c in customers]
    yield "Evolution event", run([post("/v1/events/evolution", b) for b in bodies], permits)
    bodies = [webhooks.whatsapp_message(words(rng), phone=c.phone, **later) for c in customers]
    heard = run([post("/v1/events/whatsapp", b) for b in bodies], lambda batch: permits(batch[0]))
    yield "Cloud API event", heard
    sends = [
        post("/v1/send", {"ticket": a["ticket"], "text": words(rng)}) for (a,) in heard.answers
    ]
    yield "`send`", run(sends, in_state("sent"))
