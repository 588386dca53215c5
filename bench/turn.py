"""One customer turn in a real n8n, from the webhook to the provider's receipt."""

import itertools
import queue
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from bench import load, workflows
from bench.population import newcomer, words
from bench.report import ms, percentile, table, verdict
from tests.support import providers, webhooks
from tests.support.server import Server

WAIT = 0.05  # for more of a burst; it is taken off again
SETTLE = 0.04  # n8n saves a run after its last node, and that is not the next turn's time
CUSTOMERS = 10
FLOOR, RECIPE, HANDOFF = "Unguarded bot (the floor)", "Redis recipe", "Handoff"
UNREAD = "Handoff with a bot's token, which cannot read Chatwoot first"

_serial = itertools.count()


def section(bench):
    """One customer turn in n8n"""
    with ExitStack() as stack:
        chatwoot = stack.enter_context(providers.Chatwoot())
        publish, _ = stack.enter_context(workflows.publishing(bench.directory, chatwoot))
        reading = stack.enter_context(Server(bench.directory / "user", **chatwoot.settings))
        as_bot = chatwoot.settings | {"CHATWOOT_TOKEN": chatwoot.BOT_TOKEN}
        unread = stack.enter_context(Server(bench.directory / "bot", **as_bot))
        model = workflows.instant_model
        sides = {
            FLOOR: workflows.unguarded(model, chatwoot.url),
            RECIPE: workflows.recipe(model, chatwoot.url, WAIT),
            HANDOFF: workflows.with_handoff(model, reading.url, WAIT),
            UNREAD: workflows.with_handoff(model, unread.url, WAIT),
        }
        flows = {side: publish(workflow) for side, workflow in sides.items()}
        for side in (RECIPE, HANDOFF):
            _prove_guards(flows[side], chatwoot)
        times = _turns(bench, flows, chatwoot)

    added = {side: median(times[side]) - median(times[FLOOR]) for side in sides}
    nodes = {side: len(workflow["nodes"]) for side, workflow in sides.items()}
    rows = []
    for side in sides:
        rows.append([side, nodes[side], ms(median(times[side])), ms(percentile(times[side], 0.95))])
        delay, size = added[side] / added[RECIPE], nodes[side] / nodes[RECIPE]
        if side != FLOOR:
            rows[-1] += [ms(added[side]), f"{delay:.0%}", f"{size:.0%}"]
        if side == HANDOFF:
            rows[-1] += ["33%; 33%", f"{verdict(delay <= 1 / 3)}; {verdict(size <= 1 / 3)}"]
    return table(
        "Workflow | Nodes | Whole turn, median | p95 | Above the floor | Of the recipe's delay"
        " | Of its nodes | Target | Result",
        rows,
    )


def _prove_guards(flow, chatwoot):
    """Both sides must really do the job that they are timed on."""
    customer = newcomer(next(_serial))
    message = customer.chatwoot(webhooks.customer_message, "first")
    later = customer.chatwoot(webhooks.customer_message, "second")
    for body in (message, message, customer.chatwoot(webhooks.agent_reply), later):
        run = flow.run(body)
        assert run.status == "success", run.error
    replies = [d.text for d in chatwoot.deliveries if d.to == customer.conversation]
    assert replies == ["Reply to: first"], replies


def _turns(bench, flows, chatwoot):
    count, warm_up = bench.choose((200, 30), quick=(30, 10))
    receipts = queue.Queue()
    chatwoot.on_delivery = receipts.put
    customers = {side: [newcomer(next(_serial)) for _ in range(CUSTOMERS)] for side in flows}
    times = defaultdict(list)
    for number in range(warm_up + count):
        text = words(bench.rng)
        for side in bench.rng.sample(list(flows), len(flows)):
            flow, customer = flows[side], customers[side][number % CUSTOMERS]
            body = chatwoot.add(customer.chatwoot(webhooks.customer_message, text))
            request = load.post(flow.url.removeprefix(flow.n8n.url), body, {"Authorization": None})
            started = time.time()
            load.run(flow.n8n.port, [request], bool)
            receipt = receipts.get(timeout=30)
            assert (receipt.to, receipt.text) == (customer.conversation, f"Reply to: {text}")
            if number >= warm_up:
                times[side].append(receipt.at - started - WAIT * (side != FLOOR))
            time.sleep(SETTLE)
    return times
