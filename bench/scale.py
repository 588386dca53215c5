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
from handoff.usecases import overview
from handoff.web.console import sign_in
from tests.support import providers, webhooks
from tests.support.app import App
from tests.support.postgres import Cluster
from tests.support.server import KEY
from tests.support.stores import Clock

SMALL = 1000
PAGE = 10  # rows of a list, few enough that the small store fills it too
LEASES = 50


def sqlite(bench):
    """A large store beside a small one"""
    return _compare(bench, bench.choose(1_000_000, quick=50_000), None)


def postgres(bench):
    """A large store beside a small one, on PostgreSQL"""
    with Cluster() as cluster:
        return _compare(bench, bench.choose(100_000, quick=20_000), cluster)


def _compare(bench, large, cluster):
    rounds, count = bench.choose((8, 20), quick=(2, 10))
    times = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        settings = stack.enter_context(providers.WhatsApp()).settings
        settings |= stack.enter_context(providers.Evolution()).settings
        servers = {size: bench.server(size, cluster, **settings) for size in (large, SMALL)}
        for server in servers.values():
            stack.enter_context(server)
        for number in range(rounds + 1):
            sizes = sorted(servers, reverse=number % 2)
            sides = [_round(bench, servers[size], size, count) for size in sizes]
            for steps in zip(*sides, strict=True):  # the stores take turns at every step
                for size, (label, timed) in zip(sizes, steps, strict=True):
                    times[label][size] += timed.latencies if number else []
    for size, label, seconds in _sweeps(bench, servers, rounds):
        times[label][size].append(seconds)

    def row(label):
        small, big = (median(times[label][size]) for size in (SMALL, large))
        return label, ms(small), ms(big), f"{big / small:.2f}x", verdict(big <= 1.5 * small)

    header = f"Work, median | {SMALL:,} conversations | {large:,} | Ratio | Within 1.5x"
    size = servers[large].database.stat().st_size / 1e9
    return (
        f"{table(header, map(row, times))}\n\nAs a SQLite file, the large store is {size:.1f} GB."
    )


def _round(bench, server, size, count):
    run = partial(load.run, server.port)
    sample = partial(bench.population.sample, bench.rng, size, count)
    yield from workload.other_calls(run, sample(), bench.rng)
    yield from workload.writes(run, sample(), bench.rng)
    yield from _lists(run, sample())
    token = server.post("/console/sign-in", key=KEY)["token"]
    signed_in = {"Authorization": None, sign_in.HEADER: token}
    crowd = bench.population.sample(bench.rng, size, overview.PAGE)
    yield from _console_lists(run, signed_in, crowd)
    yield from _console_conversations(run, signed_in, sample())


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


def _console_lists(run, signed_in, crowd):
    """The crowd fills each page of the small store too, so both draw the same number of rows."""

    def page(path, rows, **query):
        requests = [get(path, signed_in, **query)] * 5
        return run(requests, lambda html: html.count("conversation?name=") >= rows)

    def everyone(call, **fields):
        bodies = [{"conversation": c.conversation, **fields} for c in crowd]
        return run([post(f"/v1/{call}", body) for body in bodies], lambda answer: answer["ok"])

    def listing(show):
        return f"Console: {show}", page("/conversations", len(crowd), show=show)

    yield listing("newest")
    yield "Console: search", page("/conversations", len(crowd), q=GIVEN[0])
    yield "Console: alerts", page("/alerts", PAGE)
    yield "Console: setup", run([get("/setup", signed_in)] * 5, lambda html: "<title>Setup" in html)

    intent = {"intent_id": f"doubted-{webhooks.fresh_id()}"}
    tickets = [answer["ticket"] for answer in everyone("check").answers]
    claims = [post("/v1/claim", {"ticket": ticket, "text": "Hi", **intent}) for ticket in tickets]
    run(claims, workload.in_state("sending"))
    everyone("complete", outcome="uncertain", **intent)
    yield listing("uncertain")
    everyone("complete", outcome="sent", **intent)
    everyone("request")
    yield listing("waiting")
    everyone("lock", ttl=overview.SOON)
    yield listing("held")
    yield listing("expiring")
    yield "Console: queue", page("/", 3 * overview.SHOWN)
    everyone("release")


def _console_conversations(run, signed_in, customers):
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
            app = App(server.data, clock, **server.settings)
            apps[size] = stack.enter_context(closing(app))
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
