"""An agent takes over at a random moment while a bot in a real n8n writes and sends its reply."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import redis
import requests

from bench import workflows
from bench.population import newcomer
from bench.report import ms, percentile, table, verdict
from tests.support import providers, webhooks
from tests.support.n8n import node
from tests.support.server import Server

WRITING = 0.06  # the model's time
SENDING = 0.03  # until the provider accepts a message
AT_ONCE = 4
REHEARSALS = 20
BEFORE, STOPPED, SHOWN, LATE = OUTCOMES = (
    "Reply came first",
    "Reply stopped",
    "Late, and shown to the agent",
    "Late, and not shown",
)


class SlowModel(providers.StandIn):
    def __init__(self):
        super().__init__()
        self.asked = {}

    def answer(self, request):
        text = request.json["text"]
        self.asked[text].set()
        time.sleep(WRITING)
        return 200, {"output": text}


class SlowChatwoot(providers.Chatwoot):
    def answer(self, request):
        if self.kind(request) == "send":
            time.sleep(SENDING)
        return super().answer(request)


def section(bench):
    """Takeovers at random moments"""
    count = bench.choose(1000, quick=40)
    with ExitStack() as stack:
        chatwoot, model = stack.enter_context(SlowChatwoot()), stack.enter_context(SlowModel())
        publish, port = stack.enter_context(workflows.publishing(bench.directory, chatwoot))
        server = stack.enter_context(Server(bench.directory / "handoff", **chatwoot.settings))
        locks = stack.enter_context(redis.Redis("127.0.0.1", port))

        # Each takes over, and returns the sends that the agent is told of.
        def in_redis(name):
            assert locks.set(f"human_mode:{name}", "true", ex=1800)
            return []

        def in_handoff(name):
            answer = server.post("/v1/lock", conversation=name)
            assert answer["ok"]
            return [intent["text"] for intent in answer["unresolved_sends"]]

        def side(workflow, take_over):
            until_done = {"responseMode": "lastNode", "responseData": "noData"}
            node(workflow, "Chatwoot")["parameters"] |= until_done
            return publish(workflow), take_over

        writer = workflows.model_at(model.url)
        recipe = partial(workflows.recipe, writer, chatwoot.url, 0)
        sides = {
            "Redis recipe": side(recipe(second_check=False), in_redis),
            "Redis recipe with a second check": side(recipe(), in_redis),
            "Handoff": side(workflows.with_handoff(writer, server.url, 0), in_handoff),
        }
        window, outcomes = _race(bench, sides, count, model, chatwoot)

    rows = [[name, *(outcomes[name][outcome] for outcome in OUTCOMES)] for name in sides]
    rows[-1] += ["none", verdict(not outcomes["Handoff"][LATE])]
    counts = table(f"Of {count:,} takeovers | {' | '.join(OUTCOMES)} | Target | Result", rows)
    return f"{counts}\n\nEach takeover falls within {ms(window)} of the call to the model."


def _race(bench, sides, count, model, chatwoot):
    receipts, serials = {}, itertools.count()
    chatwoot.on_delivery = lambda delivery: receipts.setdefault(delivery.to, delivery)

    def start_writing(name):
        customer = newcomer(next(serials))
        text = f"Question {customer.number}"
        asked = model.asked[text] = threading.Event()
        body = chatwoot.add(customer.chatwoot(webhooks.customer_message, text))
        run = bots.submit(requests.post, sides[name][0].url, json=body, timeout=60)
        assert asked.wait(60), "the model was never asked"
        return customer.conversation, text, run

    def rehearse(name):
        conversation, _, run = start_writing(name)
        started = time.time()
        assert run.result().ok, run.result().text
        return receipts[conversation].at - started

    def trial(plan):
        name, moment = plan
        conversation, text, run = start_writing(name)
        time.sleep(moment)
        shown = sides[name][1](conversation)
        taken_at = time.time()
        assert run.result().ok, run.result().text
        receipt = receipts.get(conversation)
        if receipt is None:
            return name, STOPPED
        return name, BEFORE if receipt.at <= taken_at else SHOWN if text in shown else LATE

    outcomes = defaultdict(Counter)
    with ThreadPoolExecutor(AT_ONCE) as bots, ThreadPoolExecutor(AT_ONCE) as agents:
        # The moments must reach past the provider's receipt, however fast this machine is.
        window = percentile(list(agents.map(rehearse, [*sides] * REHEARSALS)), 0.9)
        moments = [bench.rng.uniform(0, window) for _ in range(count)]
        for name, outcome in agents.map(trial, [(n, at) for at in moments for n in sides]):
            outcomes[name][outcome] += 1
    return window, outcomes
