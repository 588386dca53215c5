"""Requests a second, beside an empty route and beside the other places to keep a lock."""

import os
import time
from base64 import b64encode
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from statistics import median

from bench import load, peers, workload
from bench.load import get, post
from bench.report import ms, table, verdict
from tests.support.postgres import Cluster

CONNECTIONS = 16
STORE = 10_000
EMPTY, REDIS = "Empty Flask route", "Flask with Redis: check"
NO_KEY = {"Authorization": None}


def sqlite(bench):
    """Requests a second, on SQLite"""
    with ExitStack() as stack:
        server = stack.enter_context(bench.server(STORE))
        redis = stack.enter_context(peers.redis(bench.directory))
        flask = stack.enter_context(peers.flask(bench.directory, redis))
        webdis = stack.enter_context(peers.webdis(bench.directory, redis))
        etcd = stack.enter_context(peers.etcd(bench.directory))
        others = [partial(_webdis, _runner(webdis)), partial(_etcd, _runner(etcd))]
        return f"{_compare(bench, server, flask, others, rounds=11)}\n\n{_disk(bench.directory)}"


def postgres(bench):
    """Requests a second, on PostgreSQL"""
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        server = stack.enter_context(bench.server(STORE, cluster))
        redis = stack.enter_context(peers.redis(bench.directory))
        flask = stack.enter_context(peers.flask(bench.directory, redis))
        return _compare(bench, server, flask, [], rounds=5, targets=False)


def _runner(port):
    return partial(load.run, port, connections=CONNECTIONS)


def _compare(bench, server, flask_port, others, rounds, targets=True):
    rounds, readers, writers = bench.choose((rounds, 1000, 200), quick=(2, 500, 100))
    handoff, flask = _runner(server.port), _runner(flask_port)
    results, shares = defaultdict(list), defaultdict(list)
    for number in range(rounds + 1):
        customers = bench.population.sample(bench.rng, STORE, readers)
        names = [{"conversation": c.conversation} for c in customers]
        steps = [
            # With no body: one left unread makes the server linger, which would flatter Handoff.
            (EMPTY, flask([get("/empty")] * readers, lambda answer: answer == {})),
            (workload.CHECK, handoff(workload.checks(customers), workload.permits)),
            (REDIS, flask([post("/redis", n) for n in names], lambda a: a["bot_may_reply"])),
            *workload.writes(handoff, customers[:writers], bench.rng),
        ]
        keys = [f"human_mode:{number}:{c.conversation}" for c in customers]
        steps += [step for other in others for step in other(keys)]
        for label, timed in steps if number else ():  # the first round warms up
            results[label].append(timed)
            shares[label].append(timed.rate / steps[0][1].rate)

    def row(label):
        share, timings = median(shares[label]), results[label]
        busy = median(timed.client_seconds / timed.seconds for timed in timings) > 0.8
        cells = [label, f"{'over ' * busy}{median(t.rate for t in timings):,.0f}", f"{share:.0%}"]
        cells.append(f"{min(shares[label]):.0%} to {max(shares[label]):.0%}")
        if targets and label == workload.CHECK:
            wins = sum(a > b for a, b in zip(shares[label], shares[REDIS], strict=True))
            ahead = wins >= 0.8 * rounds  # a lead in half of the rounds is a tie
            cells += ["80%; ahead of Redis", f"{verdict(share >= 0.8)}; {verdict(ahead)}"]
        elif targets and (label in (workload.LOCK, workload.CLAIM) or "Chatwoot" in label):
            cells += ["50%", verdict(share >= 0.5)]
        return cells

    header = "Work | Requests a second | Of the empty route | Range of rounds"
    return table(header + " | Target | Result" * targets, map(row, results))


def _webdis(run, keys):
    reads = [get(f"/GET/{key}", NO_KEY) for key in keys]
    yield "webdis: check", run(reads, lambda answer: answer == {"GET": None})
    locks = [get(f"/SET/{key}/true/EX/1800", NO_KEY) for key in keys]
    yield "webdis: lock, not durable", run(locks, lambda answer: answer == {"SET": [True, "OK"]})


def _etcd(run, keys):
    named = [{"key": b64encode(key.encode()).decode()} for key in keys]
    reads = [post("/v3/kv/range", key, NO_KEY) for key in named]
    yield "etcd's gateway: check", run(reads, lambda answer: answer.keys() == {"header"})
    if_absent = [
        {
            "compare": [key | {"target": "CREATE", "create_revision": 0}],
            "success": [{"request_put": key | {"value": b64encode(b"true").decode()}}],
        }
        for key in named
    ]
    locks = [post("/v3/kv/txn", transaction, NO_KEY) for transaction in if_absent]
    yield "etcd's gateway: lock, durable", run(locks, lambda answer: answer["succeeded"])


def _disk(directory):
    times = []
    with (directory / "flushed").open("wb", buffering=0) as file:
        file.write(bytes(4096))
        for _ in range(200):
            started = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - started)
    return f"Writing one page and flushing it takes {ms(median(times))} on this disk."
