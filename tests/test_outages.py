"""A store that is locked, full, missing or replaced, under a real server."""

import os
import resource
import shutil
import signal
from contextlib import closing, contextmanager

import apsw
import pytest

from storage import sqlite
from tests.support import webhooks
from tests.support.processes import GUNICORN, SERVE, at_once, linux_only, running, workers
from tests.support.server import Server, until

pytestmark = pytest.mark.sqlite_only

HELD, FREE = "3:1", "3:42"


@contextmanager
def locked(server):
    with closing(apsw.Connection(str(server.database))) as other:
        other.set_busy_timeout(10_000)
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full(server):
    """The kernel lets no file grow. Unlike a small disk, that takes no privilege to set up."""

    def limit(size):
        for pid in [server.process.pid, *workers(server)]:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(os.path.getsize(f"{server.database}-wal"))
    assert server.call("POST", "/v1/lock", json={"conversation": FREE}).status_code == 503
    yield
    limit(resource.RLIM_INFINITY)


@contextmanager
def set_aside(path):
    aside = path.rename(path.with_name("aside"))
    yield
    assert not path.exists()
    aside.rename(path)


def missing(server):
    return set_aside(server.database)


def unmounted(server):
    return set_aside(server.data)


@contextmanager
def replaced(server):
    """By a sound store, in which the bot owns everything."""
    with unmounted(server):
        sqlite.prepare(server.database)
        yield
        shutil.rmtree(server.data)


def every_call(ticket):
    named, reply = {"conversation": FREE}, {"ticket": ticket, "text": "Hello"}
    message = {"conversation": "telegram:1", "message_id": "1", "author": "customer"}
    posts = {
        **dict.fromkeys(["check", "lock", "request", "release"], named),
        **dict.fromkeys(["send", "claim"], reply),
        "complete": {"ticket": ticket, "outcome": "skipped"},
        "authorize": named | {"action": "refund"},
        "events/message?wait=30": message,
        "events/chatwoot": webhooks.customer_message(),
        "events/whatsapp": webhooks.whatsapp_message(),
        "events/evolution": webhooks.evolution_message(),
    }
    gets = ["/v1/conversations", "/v1/history", "/v1/alerts", "/healthz", "/metrics"]
    return [
        *[("POST", f"/v1/{path}", body) for path, body in posts.items()],
        *[("GET", path, None) for path in gets],
    ]


def assert_all_fail(server, calls):
    # The timeout is far below what the callers would take if each waited out the one before.
    answers = at_once(lambda call: server.call(*call[:2], json=call[2], timeout=20), calls)
    for call, response in zip(calls, answers, strict=True):
        assert response.status_code == 503, (call[1], response.text)
        body = response.json()
        assert (body["ok"], body["bot_may_reply"]) == (False, False)
        assert body["error"]["code"] == "storage_unavailable"


def assert_recovered(server):
    until(lambda: server.call("GET", "/healthz").ok)
    assert server.post("/v1/check", conversation=HELD)["reason"] == "human_owns"
    assert server.post("/v1/check", conversation=FREE)["bot_may_reply"] is True
    assert server.post("/v1/lock", conversation=FREE)["ok"] is True


@pytest.mark.parametrize(
    "outage", [locked, pytest.param(full, marks=linux_only), missing, unmounted, replaced]
)
def test_every_call_is_a_503_until_the_store_is_back(tmp_path, chatwoot, outage):
    with Server(tmp_path, **chatwoot.settings) as server:
        server.post("/v1/lock", conversation=HELD)
        ticket = server.post("/v1/check", conversation=FREE)["ticket"]
        with outage(server):
            assert_all_fail(server, every_call(ticket) * 5)
        assert_recovered(server)
        assert chatwoot.deliveries == []
        assert "store" in server.log.partition("ERROR")[2]


@linux_only
@pytest.mark.parametrize(
    ("outage", "command"),
    [(missing, SERVE), (unmounted, GUNICORN), (replaced, SERVE)],
)
def test_a_worker_that_starts_during_the_outage_serves_no_other_store(tmp_path, outage, command):
    with running(Server(tmp_path), command) as server:
        server.post("/v1/lock", conversation=HELD)
        with outage(server):
            (first,) = workers(server)
            os.kill(first, signal.SIGKILL)
            until(lambda: first not in workers(server))
            assert_all_fail(server, [("POST", "/v1/check", {"conversation": HELD})])
        assert_recovered(server)
