"""Counts the steps of SQLite's virtual machine, which a scan or a sort multiplies."""

from contextlib import contextmanager

import pytest

from handoff.usecases import overview
from tests.support import webhooks
from tests.support.console import Chat
from tests.support.pages import PAGES, Browser

pytestmark = pytest.mark.sqlite_only


@contextmanager
def counting(app):
    connection, steps = app.service.store._cursor.connection, []
    connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
    yield steps
    connection.set_progress_handler(None)


@pytest.mark.parametrize("name", ["3:42", "+12025550143", "telegram:7"])
def test_a_call_does_the_same_work_however_long_the_conversation(make_app, name):
    app = make_app(MAX_REPLIES=1000)

    def post(costs, path, body=None, **fields):
        app.clock.advance(5)
        with counting(app) as steps:
            answer = app.post(f"/v1/{path}", body, **fields)
        costs[len(costs), path] = len(steps)
        return answer

    def said(costs, author):
        if name == "3:42":
            build = webhooks.customer_message if author == "customer" else webhooks.agent_reply
            return post(costs, "events/chatwoot", build("Hi", at=app.clock.now + 5))
        fields = {"message_id": str(webhooks.fresh_id()), "author": author, "text": "Hi"}
        return post(costs, "events/message", conversation=name, **fields)

    def round_of_calls():
        costs = {}
        for outcome in ("sent", "failed"):
            ticket = said(costs, "customer")["ticket"]
            assert post(costs, "claim", ticket=ticket, text="Hello")["ok"]
            post(costs, "complete", ticket=ticket, outcome=outcome)
        assert said(costs, "human")["mode"] == "human"
        for path in ("lock", "request", "release", "check"):
            post(costs, path, conversation=name)
        app.clock.advance(600)
        return costs

    app.check()
    short, long = [round_of_calls() for _ in range(100)][29::70]
    assert {call: (n, long[call]) for call, n in short.items() if long[call] > n * 1.1} == {}


def test_a_page_does_the_same_work_in_a_store_a_hundred_times_the_size(app, monkeypatch):
    for name in ("PAGE", "COUNTED", "TIMELINE"):
        monkeypatch.setattr(overview, name, 10)
    Chat(app, 42, "Marta").customer("hi").bot("Hello", "uncertain").agent("Hi")
    Chat(app, 1, "Tom").customer("hi").bot("Hello", "uncertain").call("request")
    Chat(app, 2, "Tom").customer("hi").call("lock", ttl=100)
    Chat(app, 3, "Tom").customer("hi").call("lock")
    Chat(app, 4, "Tom").customer("hi")
    browser = Browser(app)

    def copy(work, numbers):
        named = {"name", "customer", "conversation", "key", "alert_id"}
        for table in ("conversations", "messages", "intents", "history", "alerts"):
            columns = [r[1] for r in work.tx.execute(f"PRAGMA table_info({table})")][:-1]
            values = [f"{c} || '0' || n.value" if c in named else c for c in columns]
            work.tx.execute(
                f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)} "
                f"FROM (SELECT value FROM json_each(?)) n CROSS JOIN {table} "
                f"WHERE {columns[2 * (table == 'alerts')]} IN ('3:1', '3:2', '3:3', '3:4')",
                str(list(numbers)),
            )

    def cost(path):
        with counting(app) as steps:
            browser.page(path)
        return len(steps)

    app.service.run(copy, range(100, 160))
    small = {path: cost(path) for path in PAGES}
    app.service.run(copy, range(1000, 7000))
    assert min(small.values()) > 0
    assert {path: (n, cost(path)) for path, n in small.items() if cost(path) > n * 1.1} == {}
