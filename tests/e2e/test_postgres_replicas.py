"""Two real servers on one database: either serves any call, and neither leads."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle
from types import SimpleNamespace

import pytest

from storage import schema
from tests.support import providers, webhooks
from tests.support.postgres import Cluster
from tests.support.server import KEY, Server, until
from tests.support.stores import sql

numbers = count(100)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        url = stack.enter_context(Cluster(fsync="off")).database()
        whatsapp = stack.enter_context(providers.WhatsApp())
        receiver = stack.enter_context(providers.AlertReceiver())
        settings = {"DATABASE_URL": url, **whatsapp.settings, **receiver.settings}
        servers = [Server(tmp_path_factory.mktemp("replica"), **settings) for _ in range(2)]
        list(ThreadPoolExecutor().map(stack.enter_context, servers))
        yield SimpleNamespace(url=url, servers=servers, whatsapp=whatsapp, receiver=receiver)


@pytest.fixture
def phone():
    return f"+14155550{next(numbers)}"


def at_once(site, path, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(Server.post, cycle(site.servers), [path] * len(bodies), bodies))


def test_replicas_that_start_together_migrate_once_and_keep_no_files(site):
    assert sql(site.url, "SELECT count(*) FROM migrations") == [(len(schema.MIGRATIONS),)]
    assert sql(site.url, "SELECT count(*) FROM header") == [(1,)]
    assert not any(server.database.exists() for server in site.servers)


def test_of_50_people_who_lock_a_new_conversation_one_gets_it(site, phone):
    answers = at_once(site, "/v1/lock", [{"conversation": phone, "owner": n} for n in range(50)])
    assert Counter(answer["reason"] for answer in answers) == {None: 1, "held_by_other": 49}
    assert len({(answer["owner"], answer["epoch"]) for answer in answers}) == 1


def test_a_message_delivered_20_times_gets_one_ticket(site, phone):
    answers = at_once(site, "/v1/events/whatsapp", [webhooks.whatsapp_message(phone=phone)] * 20)
    assert Counter(answer["reason"] for (answer,) in answers) == {None: 1, "duplicate": 19}
    assert {answer["revision"] for (answer,) in answers} == {1}


def test_a_ticket_used_20_times_sends_once(site, phone):
    ticket = site.servers[0].post("/v1/check", conversation=phone)["ticket"]
    answers = at_once(site, "/v1/send", [{"ticket": ticket, "text": phone}] * 20)
    assert Counter(answer["reason"] for answer in answers) == {None: 1, "duplicate": 19}
    assert site.whatsapp.texts.count(phone) == 1


def test_a_takeover_on_one_replica_stops_a_ticket_on_the_other(site, phone):
    one, other = site.servers
    ticket = one.post("/v1/check", conversation=phone)["ticket"]
    other.post("/v1/lock", conversation=phone)
    assert one.post("/v1/send", ticket=ticket, text=phone)["reason"] == "human_owns"
    one.post("/v1/release", conversation=phone)
    assert other.post("/v1/send", ticket=ticket, text=phone)["reason"] == "stale_epoch"
    assert phone not in site.whatsapp.texts


def test_a_message_on_one_replica_ends_the_wait_on_the_other(site, phone):
    one, other = site.servers

    def write(server, text, wait):
        body = webhooks.whatsapp_message(text, phone=phone)
        return server.post(f"/v1/events/whatsapp?wait={wait}", body)[0]

    with ThreadPoolExecutor() as pool:
        first = pool.submit(write, one, "One", 60)
        until(lambda: other.post("/v1/check", conversation=phone)["revision"])
        assert write(other, "Two", 0.2)["text"] == "One\nTwo"
        assert first.result(timeout=30)["reason"] == "superseded"


def test_each_lease_that_ends_is_announced_once(site):
    names = [f"telegram:{n}" for n in range(30)]
    at_once(site, "/v1/lock", [{"conversation": name, "ttl": 1} for name in names])

    def ended(alerts):
        return sorted(alert["conversation"] for alert in alerts if alert["type"] == "lease_expired")

    until(lambda: set(ended(site.receiver.alerts)) == set(names))
    until(lambda: not sql(site.url, "SELECT 1 FROM deliveries WHERE state = 'pending'"))
    recorded = site.servers[1].get("/v1/alerts", limit=500)["items"]
    assert ended(recorded) == ended(site.receiver.alerts) == sorted(names)


def test_a_key_works_on_both_replicas_until_it_is_removed(site):
    key = re.search(r"hk_\S+", site.servers[0].cli("key", "add", "n8n", "--role", "bot").stdout)[0]

    def statuses():
        body = {"conversation": "3:1"}
        return [
            server.call("POST", "/v1/check", key, json=body).status_code for server in site.servers
        ]

    assert statuses() == [200, 200]
    site.servers[1].cli("key", "remove", "n8n")
    assert statuses() == [401, 401]


def test_a_console_sign_in_on_one_replica_holds_on_the_other(site, phone):
    one, other = site.servers
    one.post("/v1/lock", conversation=phone)
    token = one.call("POST", "/console/sign-in", None, data={"key": KEY}).json()["token"]
    headers = {"X-Handoff-Sign-In": token}
    assert phone[-4:] in other.call("GET", "/conversations?show=held", None, headers=headers).text


def test_both_replicas_report_the_same_figures(site, phone):
    site.servers[0].post("/v1/lock", conversation=phone)
    ((held,),) = sql(site.url, "SELECT count(*) FROM conversations WHERE mode = 'human'")
    for server in site.servers:
        assert (
            f'handoff_conversations{{mode="human"}} {held}\n' in server.call("GET", "/metrics").text
        )
