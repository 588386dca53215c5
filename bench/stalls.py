"""Calls that block must not slow the others."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median

from bench import load, workload
from bench.population import newcomer
from bench.report import ms, percentile, table, verdict
from tests.support import providers, webhooks
from tests.support.server import until

STORE = 10_000
HANGING = 50
WAITING = 200


def section(bench):
    """While other calls block"""
    rounds, checks, locks = bench.choose((7, 2000, 100), quick=(2, 300, 30))
    idle, hanging, idle_locks, busy_locks = [], [], [], []
    with providers.Chatwoot() as chatwoot, bench.server(STORE, **chatwoot.settings) as server:
        run = partial(load.run, server.port)

        def check_p99(customers):
            return percentile(run(workload.checks(customers), workload.permits).latencies, 0.99)

        def lock_times(customers):
            locked = workload.take_over(run, customers)
            run(*workload.releases(customers))
            return locked.latencies

        for number in range(rounds):
            customers = bench.population.sample(bench.rng, STORE, checks)
            others = [newcomer(number * WAITING + n) for n in range(WAITING)]
            idle.append(check_p99(customers))
            with _sends_hanging(server, chatwoot, others[:HANGING]):
                hanging.append(check_p99(customers))
            idle_locks += lock_times(customers[:locks])
            with _calls_waiting(server, others):
                busy_locks += lock_times(customers[:locks])

    def row(label, alone, beside):
        return [label, ms(alone), ms(beside), f"{beside / alone:.2f}x"]

    p99, worst, waits = median(hanging), max(busy_locks), f"while {WAITING} calls wait"
    return table(
        "Work | Idle | Meanwhile | Ratio | Target | Result",
        [
            [
                *row(f"`check`, p99, while {HANGING} sends hang", median(idle), p99),
                *("2x", verdict(p99 <= 2 * median(idle))),
            ],
            row(f"`lock`, median, {waits}", median(idle_locks), median(busy_locks)),
            [
                *row(f"`lock`, slowest of {len(busy_locks)}, {waits}", max(idle_locks), worst),
                *("100 ms", verdict(worst < 0.1)),
            ],
        ],
    )


@contextmanager
def _sends_hanging(server, chatwoot, customers):
    answer, before = threading.Event(), len(chatwoot.deliveries)
    chatwoot.on_delivery = lambda _: answer.wait(60)
    tickets = [server.post("/v1/check", conversation=c.conversation)["ticket"] for c in customers]
    with ThreadPoolExecutor(len(tickets)) as pool:
        sends = [pool.submit(server.post, "/v1/send", ticket=t, text="Hello") for t in tickets]
        try:
            until(lambda: len(chatwoot.deliveries) == before + len(sends))
            yield
            assert not any(send.done() for send in sends), "a send ended too soon"
        finally:
            answer.set()
    assert all(send.result()["ok"] for send in sends)


@contextmanager
def _calls_waiting(server, customers):
    def write(customer, wait):
        body = customer.chatwoot(webhooks.customer_message)
        return server.post(f"/v1/events/chatwoot?wait={wait}", body)

    def heard(customer):
        return server.post("/v1/check", conversation=customer.conversation)["revision"]

    with ThreadPoolExecutor(len(customers)) as pool:
        calls = [pool.submit(write, customer, 60) for customer in customers]
        for customer in customers:
            until(partial(heard, customer))
        yield
        assert not any(call.done() for call in calls), "a call did not wait"
        for customer in customers:
            write(customer, 0)
    assert {call.result()["reason"] for call in calls} == {"superseded"}
