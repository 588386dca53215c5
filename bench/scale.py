"""Every endpoint, console page and the sweep, on a large store beside a small one."""

import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

from bench import load, workload
from bench.load import get, post
from bench.population import FAMILY, GIVEN
from bench.report import ms, table, verdict
from handoff.web.console import sign_in
from tests.support import providers
from tests.support.app import App
from tests.support.server import KEY
from tests.support.stores import Clock

SMALL = 1000
PAGE = 10  # rows of a list, few enough that the small store fills it too
LEASES = 50


def section(bench):
    """A large store beside a small one"""
    large, rounds, count = bench.choose((1_000_000, 9, 20), quick=(50_000, 3, 10))
    times = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        settings = stack.enter_context(providers.WhatsApp()).settings
        settings |= stack.enter_context(providers.Evolution()).settings
        servers = {size: bench.server(size, **settings) for size in (large, SMALL)}
        for server in servers.values():
            stack.enter_context(server)
        for number in range(rounds + 1):
            sides = [_round(bench, server, size, count) for size, server in servers.items()]
            for steps in zip(*sides, strict=True):  # the stores take turns at every step
                for size, (label, timed) in zip(servers, steps, strict=True):
                    times[label][size] += timed.latencies if number else []
    for size, label, seconds in _sweeps(bench, servers, rounds):
        times[label][size].append(seconds)

    def row(label):
        small, big = (median(times[label][size]) for size in (SMALL, large))
        return label, ms(small), ms(big), f"{big / small:.2f}x", verdict(big <= 1.5 * small)

    header = f"Work, median | {SMALL:,} conversations | {large:,} | Ratio | Within 1.5x"
    size = servers[large].database.stat().st_size
    return f"{table(header, map(row, times))}\n\nThe large store is {size / 1e9:.1f} GB."


def _round(bench, server, size, count):
    run = partial(load.run, server.port)
    sample = partial(bench.population.sample, bench.rng, size, count)
    yield from workload.other_calls(run, sample(), bench.rng)
    yield from workload.writes(run, sample(), bench.rng)
    yield from _lists(run, sample())
    yield from _console(run, server, sample())


def _lists(run, customers):
    def listed(path, queries, least=PAGE):
        requests = [get(f"/v1/{path}", limit=PAGE, **query) for query in queries]
        return run(requests, lambda answer: len(answer["items"]) >= least)

    def same(path, least=PAGE, **query):
        return listed(path, [query] * len(customers), least)

    def found(query):
        return listed("conversations", [{"q": query(c)} for c in customers], 1)

    own = [{"conversation": c.conversation} for c in customers]
    yield "Conversations", same("conversations")
    yield "Conversations: held", same("conversations", mode="held")
    yield "Conversations: an owner's", same("conversations", owner="chatwoot:1")
    yield "Search: a phone number", found(lambda c: c.phone)
    yield "Search: a given name", same("conversations", q=GIVEN[0])
    yield "Search: a full name", found(lambda c: c.contact_name)
    yield (
        "Search: common names that nobody has together",
        same("conversations", 0, q=f"{FAMILY[0]} {FAMILY[1]}"),
    )
    yield "History", same("history")
    yield "History: one type", same("history", type="refused")
    yield "History: one conversation", listed("history", own, 1)
    yield "Alerts", same("alerts")
    yield "Alerts: one type", same("alerts", type="send_uncertain")
    yield "Alerts: one conversation", listed("alerts", own, 0)
    for path, mark in (("/healthz", "ok"), ("/metrics", "handoff_"), ("/openapi.json", "paths")):
        yield f"`{path}`", run([get(path)] * len(customers), lambda a, mark=mark: mark in a)


def _console(run, server, customers):
    token = server.post("/console/sign-in", key=KEY)["token"]
    signed_in = {"Authorization": None, sign_in.HEADER: token}
    row = "conversation?name="

    def page(path, mark=row, **query):
        return run([get(path, signed_in, **query)] * 5, lambda html: mark in html)

    yield "Console: queue", page("/")
    for show in ("newest", "held", "waiting", "uncertain"):
        yield f"Console: {show}", page("/conversations", show=show)
    yield "Console: search", page("/conversations", q=GIVEN[0])
    yield "Console: alerts", page("/alerts")
    yield "Console: setup", page("/setup", "<title>Setup")
    stories = [get("/conversation", signed_in, name=c.conversation) for c in customers]
    yield "Console: one conversation", run(stories, lambda html: any(n in html for n in GIVEN))

    def submit(form, moved):
        states = run([get("/v1/check", conversation=c.conversation) for c in customers], bool)
        fields = [{key: a[key] for key in ("conversation", "epoch")} for a in states.answers]
        forms = [post(f"/console/{form}", each, signed_in) for each in fields]
        return run(forms, lambda answer: answer["ok"] and moved in answer["message"])

    yield "Console: take over", submit("take-over", "Taken over")
    yield "Console: hand back", submit("hand-back", "Handed back")


def _sweeps(bench, servers, rounds):
    """In this process, where the clock can be moved and the sweep timed alone."""
    with ExitStack() as stack:
        apps = {}
        for size, server in servers.items():
            clock = Clock()
            clock.now = time.time()
            apps[size] = stack.enter_context(closing(App(server.data, clock)))
            apps[size].tick(600)  # whatever the calls left due
        for _ in range(rounds):
            for size, app in apps.items():
                customers = bench.population.sample(bench.rng, size, LEASES)
                for customer in customers:
                    assert app.lock(customer.conversation, ttl=2)["ok"]
                yield size, f"Sweep: {LEASES} leases end", _timed(app.tick, 3)
                ended = app.get("/v1/alerts", type="lease_expired", limit=LEASES)["items"]
                assert {a["conversation"] for a in ended} == {c.conversation for c in customers}
                for _ in range(20):
                    yield size, "Sweep: nothing is due", _timed(app.tick, 0.1)


def _timed(function, *args):
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started
