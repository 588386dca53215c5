"""Races between real processes, and processes that die or freeze at the worst moment."""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import requests

from tests.support import webhooks
from tests.support.app import App
from tests.support.server import Server, until
from tests.support.stores import Clock
from tests.support.webhooks import PHONE

# The command line, already loaded, so that it can start in the same instant as a call.
READY_CLI = """
import contextlib, sys
from handoff import service, startup
from handoff.cli import conversations, main
print(flush=True)
for line in sys.stdin:
    sys.argv[1:] = line.split()
    with contextlib.suppress(SystemExit):
        main()
"""
# A server that signals itself on its way into one function.
SIGNALLING_SERVER = """
import contextlib, gc, os, pkgutil, signal, sys
from handoff.cli import main
from handoff.service import Service
owner, name, number = pkgutil.resolve_name(sys.argv[1]), sys.argv[2], int(sys.argv[3])
real = getattr(owner, name)
def signalling(*args):
    (service,) = [found for found in gc.get_objects() if type(found) is Service]
    # Frozen inside a transaction of the sweep, it would hold up every other process too.
    with service.store._turn if number == signal.SIGSTOP else contextlib.nullcontext():
        os.killpg(os.getpgrp(), number)
    return real(*args)
setattr(owner, name, signalling)
sys.argv[1:] = ["serve"]
main()
"""
AFTER_THE_CLAIM = ("handoff.channels.sender:Sender", "send")
BEFORE_THE_RESULT_IS_STORED = ("handoff.usecases.outcomes", "record")


def signalling(point, number):
    return sys.executable, "-c", SIGNALLING_SERVER, *point, str(int(number))


@pytest.fixture
def serve(tmp_path, whatsapp, receiver):
    """Each call starts one more server on the same store."""
    with ExitStack() as stack:

        def start(*command, **settings):
            server = Server(tmp_path, **whatsapp.settings | receiver.settings | settings)
            server.start(*command)
            stack.push(server)
            return server

        yield start


@pytest.fixture
def servers(serve):
    """Calls that go to each in turn are sure to meet in different processes."""
    return [serve(WORKERS=2), serve(WORKERS=2)]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(50) as pool:
        yield pool


def at_once(threads, calls):
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    return list(threads.map(run, calls))


def check(server, conversation=PHONE):
    return server.post("/v1/check", conversation=conversation)


def lock(server, conversation=PHONE, **fields):
    return server.post("/v1/lock", conversation=conversation, **{"owner": "ana", **fields})


def send(server, ticket, text="Your bike is ready."):
    return server.post("/v1/send", ticket=ticket, text=text)


def customer_writes(server, text="Is my bike ready?", query=""):
    (decision,) = server.post(f"/v1/events/whatsapp?{query}", webhooks.whatsapp_message(text))
    return decision


def history(server, conversation=PHONE):
    return [e["type"] for e in server.get("/v1/history", conversation=conversation)["items"]][::-1]


def unresolved(decision):
    return [(intent["state"], intent["text"]) for intent in decision["unresolved_sends"]]


def causes(alerts):
    return Counter((alert["conversation"], alert["type"]) for alert in alerts)


@contextmanager
def paused(whatsapp, threads, call, accepted):
    """Run a send up to the provider, which has or has not yet accepted it, and hold it there."""
    arrived, go_on, answer = threading.Event(), threading.Event(), whatsapp.answer

    def slowly(request):
        result = answer(request) if accepted else None
        arrived.set()
        go_on.wait(60)
        return result or answer(request)

    whatsapp.answer = slowly
    future = threads.submit(call)
    try:
        assert arrived.wait(30)
        yield future
    finally:
        go_on.set()


# Many callers at once


def test_of_50_simultaneous_locks_by_different_owners_exactly_one_wins(servers, threads):
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-u", "-c", READY_CLI]
        clis = [
            stack.enter_context(subprocess.Popen(command, env=servers[0].env, text=True, **pipes))
            for _ in range(4)
        ]
        for cli in clis:
            assert cli.stdout.readline() == "\n"

        def take(name, number):
            if number >= len(clis):
                return lock(servers[number % 2], name, owner=f"agent{number}")
            print(f"lock {name} --owner agent{number} --json", file=clis[number].stdin, flush=True)
            return json.loads(clis[number].stdout.readline())

        for name in [f"3:{number}" for number in range(1, 11)]:
            answers = at_once(threads, [lambda c=name, n=n: take(c, n) for n in range(50)])
            assert Counter(a["reason"] for a in answers) == {None: 1, "held_by_other": 49}
            (winner,) = [f"agent{number}" for number, a in enumerate(answers) if a["ok"]]
            assert {(a["owner"], a["epoch"]) for a in answers} == {(winner, 1)}
            assert history(servers[0], name).count("locked") == 1


@pytest.mark.parametrize("query", ["", "wait=0.3"])
def test_the_same_webhook_ten_times_at_once_gives_one_ticket(servers, threads, query):
    for revision in range(1, 11):
        path, body = f"/v1/events/chatwoot?{query}", webhooks.customer_message()
        calls = [lambda s=s, p=path, b=body: s.post(p, b) for s in servers * 5]
        answers = at_once(threads, calls)
        assert Counter(answer["reason"] for answer in answers) == {None: 1, "duplicate": 9}
        assert sum("ticket" in answer for answer in answers) == 1
        assert {answer["revision"] for answer in answers} == {revision}


def test_one_ticket_sent_ten_times_at_once_is_delivered_once(servers, threads, whatsapp):
    ticket = customer_writes(servers[0])["ticket"]
    answers = at_once(threads, [lambda s=s: send(s, ticket) for s in servers * 5])
    assert Counter((a["ok"], a["reason"]) for a in answers) == {
        (True, None): 1,
        (True, "duplicate"): 9,
    }
    assert len(whatsapp.requests) == 1


def test_three_messages_300_ms_apart_give_one_ticket_that_saw_all_three(servers, threads, whatsapp):
    # Until the gate has been used once, handing out a ticket counts as answering.
    assert send(servers[0], customer_writes(servers[0], "Hello")["ticket"], "Welcome")["ok"]
    texts, calls = ["Hi", "about my bike", "is it ready?"], []
    for index, text in enumerate(texts):
        calls.append(threads.submit(customer_writes, servers[index % 2], text, "wait=5"))
        time.sleep(0.3)
        until(lambda: check(servers[0])["revision"] == 1 + len(calls))
    *earlier, last = [call.result() for call in calls]
    assert [(a["reason"], "ticket" in a) for a in earlier] == [("superseded", False)] * 2
    assert [message["text"] for message in last["inputs"]] == texts

    fourth = customer_writes(servers[1], "the red one")
    assert send(servers[0], last["ticket"], "Which bike?")["reason"] == "superseded"
    assert [message["text"] for message in fourth["inputs"]] == [*texts, "the red one"]
    assert send(servers[0], fourth["ticket"])["ok"]
    assert whatsapp.texts == ["Welcome", "Your bike is ready."]


def test_every_worker_reports_the_work_of_all(servers, threads, whatsapp):
    def turn(number):
        one, other, phone = servers[number % 2], servers[1 - number % 2], f"+120255501{number:02}"
        ticket = check(one, phone)["ticket"]
        if number < 12:
            other.post("/v1/request", conversation=phone)
        if number < 5:
            lock(one, phone)
        send(other, ticket)

    at_once(threads, [lambda n=n: turn(n) for n in range(30)])
    expected = {
        'conversations{mode="bot"}': "18",
        'conversations{mode="handoff_pending"}': "7",
        'conversations{mode="human"}': "5",
        'intents{state="sending"}': "0",
        'intents{state="sent"}': "18",
        'proposals_refused_total{reason="handoff_pending"}': "7",
        'proposals_refused_total{reason="human_owns"}': "5",
        "handoffs_total": "12",
        "time_to_human_seconds_count": "5",
        "alert_backlog": "0",
    }
    until(lambda: "\nhandoff_alert_backlog 0\n" in servers[0].call("GET", "/metrics").text)
    for page in at_once(threads, [lambda s=s: s.call("GET", "/metrics") for s in servers * 10]):
        figures = dict(re.findall(r"^handoff_(\S+) (\S+)$", page.text, re.M))
        assert {name: figures[name] for name in expected} == expected
    assert len(whatsapp.deliveries) == 18


# A handoff at each stage of a reply


def test_a_handoff_before_generation_leaves_the_bot_with_no_ticket(serve):
    one, other = serve(), serve()
    assert lock(other)["mode"] == "human"
    decision = customer_writes(one)
    assert (decision["reason"], "ticket" in decision) == ("human_owns", False)


def test_a_handoff_during_generation_stops_the_reply_for_good(serve, whatsapp):
    one, other = serve(), serve()
    ticket = customer_writes(one)["ticket"]
    assert lock(other)["mode"] == "human"
    assert send(one, ticket)["reason"] == "human_owns"
    other.post("/v1/release", conversation=PHONE)
    assert send(one, ticket)["reason"] == "stale_epoch", "an old ticket passed the gate"
    assert whatsapp.requests == []


@pytest.mark.parametrize("accepted", [False, True], ids=["after the claim", "after acceptance"])
def test_a_handoff_during_a_send_is_pending_until_that_send_settles(
    serve, threads, whatsapp, accepted
):
    one, other = serve(), serve()
    ticket = customer_writes(one)["ticket"]
    with paused(whatsapp, threads, lambda: send(one, ticket, ["One", "Two"]), accepted) as sending:
        taken = lock(other)
        assert taken["mode"] == "handoff_pending", "a person was confirmed during a bot send"
        assert unresolved(taken) == [("sending", "One")]
        as_ana = {"conversation": PHONE, "epoch": taken["epoch"], "intent_id": "a1", "text": "Hi"}
        as_ana |= {"actor": "human", "owner": "ana"}
        assert other.post("/v1/send", as_ana)["reason"] == "handoff_pending"
        assert whatsapp.texts == ["One"] * accepted

    result, now = sending.result(), check(other)
    assert (result["reason"], [i["state"] for i in result["intents"]]) == ("human_owns", ["sent"])
    assert result["intents"][0]["provider_message_id"] == whatsapp.deliveries[0].id
    assert (now["mode"], now["owner"], now["epoch"]) == ("human", "ana", taken["epoch"])
    assert unresolved(now) == []
    assert other.post("/v1/send", as_ana)["ok"]
    assert whatsapp.texts == ["One", "Hi"]


# Killed and frozen senders


@pytest.mark.parametrize(
    ("point", "delivered"),
    [(AFTER_THE_CLAIM, 0), (None, 1), (BEFORE_THE_RESULT_IS_STORED, 1)],
    ids=["after the claim", "after acceptance", "before the result is stored"],
)
def test_a_send_that_was_killed_is_uncertain_alerted_and_never_repeated(
    serve, whatsapp, receiver, point, delivered
):
    if point:
        server = serve(signalling(point, signal.SIGKILL), SEND_TIMEOUT=3)
    else:
        server = serve(SEND_TIMEOUT=3)
        whatsapp.on_delivery = lambda _, doomed=server: doomed.kill()
    ticket = customer_writes(server)["ticket"]
    with pytest.raises(requests.ConnectionError):
        send(server, ticket)
    assert server.process.wait(30) == -signal.SIGKILL

    server = serve(SEND_TIMEOUT=3)
    retried = send(server, ticket)
    assert (retried["ok"], retried["reason"]) == (False, "duplicate")
    (alert,) = until(lambda: receiver.alerts, timeout=30)
    assert (alert["type"], alert["intent_id"]) == ("send_uncertain", retried["intent"]["intent_id"])
    assert unresolved(check(server)) == [("uncertain", "Your bike is ready.")]
    assert send(server, ticket)["reason"] == "duplicate"
    assert send(server, ticket, "In other words")["reason"] == "already_answered"
    assert not server.post("/v1/claim", ticket=ticket, text="Your bike is ready.")["ok"]
    assert len(whatsapp.requests) == len(whatsapp.deliveries) == delivered


def freeze(server, other):
    """At a moment when it has no transaction open, which would hold up the other as well."""
    while True:
        server.signal(signal.SIGSTOP)
        if other.call("POST", "/v1/check", json={"conversation": PHONE}).ok:
            return
        server.signal(signal.SIGCONT)


def taken_over_past_the_send_lease(other):
    taken = lock(other)
    now = until(lambda: (state := check(other))["mode"] == "human" and state, timeout=30)
    assert (now["epoch"], unresolved(now)) == (taken["epoch"], [("uncertain", "Ready.")])
    return now


@pytest.mark.sqlite_only
def test_a_sender_frozen_after_its_claim_wakes_and_sends_nothing(serve, threads, whatsapp):
    other = serve(SEND_TIMEOUT=3)
    sleeper = serve(signalling(AFTER_THE_CLAIM, signal.SIGSTOP), SEND_TIMEOUT=3)
    ticket = customer_writes(other)["ticket"]
    sending = threads.submit(send, sleeper, ticket, "Ready.")
    until(lambda: unresolved(check(other)))
    before = taken_over_past_the_send_lease(other)

    sleeper.signal(signal.SIGCONT)
    result, after = sending.result(), check(other)
    assert (result["reason"], result["intent"]["state"]) == ("send_failed", "failed")
    assert (after["mode"], after["owner"], after["epoch"]) == ("human", "ana", before["epoch"])
    assert unresolved(after) == []
    assert send(other, ticket, "Ready.")["reason"] == "human_owns"
    assert whatsapp.requests == []


def test_a_sender_frozen_after_acceptance_wakes_and_changes_no_owner(serve, threads, whatsapp):
    other, sleeper = serve(SEND_TIMEOUT=5), serve(SEND_TIMEOUT=5)
    ticket = customer_writes(other)["ticket"]
    with paused(whatsapp, threads, lambda: send(sleeper, ticket, "Ready."), True) as sending:
        freeze(sleeper, other)
    before = taken_over_past_the_send_lease(other)

    sleeper.signal(signal.SIGCONT)
    result, after = sending.result(), check(other)
    # Past its deadline, it may or may not read the answer that is waiting for it.
    assert (result["intent"]["state"], unresolved(after)) in [
        ("sent", []),
        ("uncertain", [("uncertain", "Ready.")]),
    ]
    assert (after["mode"], after["owner"], after["epoch"]) == ("human", "ana", before["epoch"])
    assert send(other, ticket, "Ready.")["reason"] == "duplicate"
    assert whatsapp.texts == ["Ready."]
    assert causes(other.get("/v1/alerts")["items"]) == {(PHONE, "send_uncertain"): 1}


# Alerts


def test_each_cause_has_one_alert_under_several_workers_and_across_restarts(
    tmp_path, serve, receiver
):
    def names(account):
        return [f"{account}:{number}" for number in range(1, 21)]

    def settles_on(server, expected):
        until(lambda: causes(receiver.alerts).keys() == expected.keys(), timeout=60)
        until(lambda: "\nhandoff_alert_backlog 0\n" in server.call("GET", "/metrics").text)
        recorded = server.get("/v1/alerts", limit=500)["items"]
        assert causes(recorded) == causes(receiver.alerts) == expected
        assert {alert["id"] for alert in recorded} == {alert["id"] for alert in receiver.alerts}

    # Leases from half an hour ago: some ended while nothing ran, some are due a warning soon.
    clock = Clock()
    clock.now = time.time() - 1800
    earlier = App(tmp_path / "data", clock)
    for missed, warned in zip(names(1), names(2), strict=True):
        earlier.lock(missed, ttl=1000)
        earlier.lock(warned, ttl=1800 + 300 + 10)
    earlier.close()

    # With no warning for these: a sweep may or may not fall in the last half of their second.
    servers = [serve(WORKERS=2, ALERT_BEFORE=0), serve(WORKERS=2, ALERT_BEFORE=0)]
    for index, name in enumerate(names(3)):
        lock(servers[index % 2], name, ttl=1)
    expected = Counter([(name, "lease_expired") for name in names(1) + names(3)])
    expected.update([(name, "lease_expiring") for name in names(2)])
    settles_on(servers[0], expected)

    for server in servers:
        server.kill()
    server = serve(WORKERS=3)
    server.post("/v1/request", conversation="4:1")
    settles_on(server, expected + Counter([("4:1", "handoff_requested")]))


def test_a_dead_receiver_delays_nothing_else_and_gets_every_alert_once_it_is_back(
    serve, chatwoot, receiver
):
    receiver.fail("hang", times=1000)
    server = serve(**chatwoot.settings, ALERT_BEFORE=0)
    names = [f"3:{number}" for number in range(1, 21)]
    for number, name in enumerate(names, 1):
        server.post("/v1/events/chatwoot", webhooks.typing(conversation=number, phone=None))
        server.post("/v1/request", conversation=name)
    until(lambda: receiver.requests)
    lock(server, ttl=1)
    until(lambda: server.get("/v1/alerts", type="lease_expired")["items"])
    until(lambda: sorted(note.to for note in chatwoot.notes) == sorted(names))
    assert send(server, check(server)["ticket"])["ok"]
    assert server.get("/healthz")["ok"]
    assert len(receiver.requests) < len(names)  # all that came before it had got through its queue

    receiver.recover()
    expected = {(name, "handoff_requested"): 1 for name in names} | {(PHONE, "lease_expired"): 1}
    until(lambda: causes(receiver.alerts) == expected, timeout=60)
