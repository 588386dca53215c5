"""Locks on customers must do what SQLite's one lock does: make any two calls happen in turn.

One replica's call is stopped before each of its statements, while the other replica's call runs
as far as it can. The answers and the store must then be those of one order or the other.
"""

import itertools
import os
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psycopg
import pytest

from handoff.usecases import inbox
from storage import conversations
from storage.postgres import PostgresTransaction
from tests.support import webhooks
from tests.support.app import App
from tests.support.postgres import Cluster
from tests.support.stores import Clock

PHONE, NEW_PHONE, LID = webhooks.PHONE, "+14155550100", "201234567890123@lid"
TABLES = "conversations messages intents handbacks history alerts terms".split()  # noqa: SIM905


def claim(app, name, epoch):
    return app.post("/v1/claim", conversation=name, epoch=epoch, intent_id=name, text="Hi")


def writes(app, id, **options):
    return app.chatwoot(webhooks.customer_message, id=id, source_id=f"wamid.{id}", **options)


CALLS = {
    "writes": lambda app: writes(app, 1),
    "twin": lambda app: app.event("whatsapp", webhooks.whatsapp_message, id="wamid.1")[0],
    "second_chat": lambda app: writes(app, 2, conversation=43),
    "new_number": lambda app: writes(app, 3, phone=NEW_PHONE),
    "lid_is_phone": lambda app: app.event(
        "evolution", webhooks.evolution_message, id="3A1", phone=LID, alt=webhooks.jid(PHONE)
    ),
    "agent_replies": lambda app: app.chatwoot(webhooks.agent_reply, id=4),
    "resolved": lambda app: app.chatwoot(webhooks.resolve),
    "lock_chat": lambda app: app.lock(owner="Ana"),
    "lock_phone": lambda app: app.lock(PHONE, owner="Bo"),
    "lock_lid": lambda app: app.lock(LID, owner="Cy"),
    "release_phone": lambda app: app.release(PHONE),
    "claim_chat": lambda app: claim(app, "3:42", 0),
    "claim_phone": lambda app: claim(app, PHONE, 0),
    "check_chat": lambda app: app.check(),
}


def nothing_is_known(app):
    pass


def the_names_are_apart(app):
    for name in ("3:42", PHONE, LID):
        app.release(name)


def a_linked_lease_has_just_ended(app):
    writes(app, 9)
    app.lock(PHONE, ttl=1)


STARTS = [nothing_is_known, the_names_are_apart, a_linked_lease_has_just_ended]
EVERY_CASE = list(itertools.product(STARTS, CALLS, CALLS))
CASES = [
    (nothing_is_known, "lock_chat", "lock_chat"),
    (nothing_is_known, "claim_chat", "lock_chat"),
    (nothing_is_known, "writes", "writes"),
    (nothing_is_known, "writes", "twin"),
    (nothing_is_known, "writes", "second_chat"),
    (nothing_is_known, "writes", "lock_phone"),
    (the_names_are_apart, "lock_phone", "writes"),
    (the_names_are_apart, "agent_replies", "claim_phone"),
    (the_names_are_apart, "lid_is_phone", "lock_lid"),
    (the_names_are_apart, "claim_phone", "lid_is_phone"),
    (a_linked_lease_has_just_ended, "check_chat", "release_phone"),
    (a_linked_lease_has_just_ended, "new_number", "lock_phone"),
    *(
        EVERY_CASE
        if os.environ.get("HANDOFF_TEST_SOAK")
        else random.Random(1).sample(EVERY_CASE, 12)
    ),
]


class Stage:
    def __init__(self, one, other, database):
        self.one, self.other, self.database = one, other, database
        self.pause = threading.local()

    def reset(self, start):
        tables = [*TABLES, "deliveries", "counters"]
        self.database.execute("".join(f"DELETE FROM {table};" for table in tables))
        self.one.clock.__init__()
        start(self.one)
        self.one.clock.advance(2)

    def outcome(self, *answers):
        """Without what is random, or is numbered by a sequence."""
        rows = [
            f"SELECT (to_jsonb(t) - 'id' - 'alert_id' - 'handback_id')::text FROM {table} t"
            for table in TABLES
        ]
        rows.append("SELECT name FROM conversations WHERE handback_id IS NOT NULL")
        rows.append("SELECT name || sum(value) FROM counters GROUP BY day, name")
        found = sorted(self.database.execute(" UNION ALL ".join(rows)).fetchall())
        return [re.sub("'ticket': '.*?'", "ticket", str(answer)) for answer in answers], found

    def in_turn(self, start, first, second):
        self.reset(start)
        yield self.outcome(first(self.one), second(self.other))
        self.reset(start)
        yield self.outcome(*[second(self.other), first(self.one)][::-1])

    def interleaved(self, start, first, second):
        with ThreadPoolExecutor(1) as pool:
            for statement in itertools.count():
                self.reset(start)
                started = []

                def let_the_other_run(started=started):
                    started.append(pool.submit(second, self.other))
                    while wait(started, 0.002).not_done and not self.somebody_waits():
                        pass

                self.pause.steps = itertools.chain([None] * statement, [let_the_other_run])
                answer = first(self.one)
                self.pause.steps = iter(())
                if not started:
                    return
                yield self.outcome(answer, started[0].result())

    def somebody_waits(self):
        return self.database.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone()

    def pausing(self, method):
        def paused(*args):
            if step := next(getattr(self.pause, "steps", iter(())), None):
                step()
            return method(*args)

        return paused


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    clock, directory = Clock(), tmp_path_factory.mktemp("data")
    with Cluster(fsync="off") as cluster, pytest.MonkeyPatch.context() as patch:
        settings = {"DATABASE_URL": cluster.url, "SEND_TIMEOUT": 0.1}
        with (
            closing(App(directory, clock, **settings)) as one,
            closing(App(directory, clock, **settings)) as other,
            psycopg.connect(cluster.url, autocommit=True) as database,
        ):
            # Whoever first sets a mark holds up the others, which would hide a missing lock.
            for channel in ("chatwoot", "whatsapp", "evolution"):
                for mark in (f"events:{channel}", inbox.answers_mark(channel)):
                    database.execute("INSERT INTO marks VALUES (%s, 0)", [mark])
            stage = Stage(one, other, database)
            patch.setattr(
                PostgresTransaction, "execute", stage.pausing(PostgresTransaction.execute)
            )
            patch.setattr(psycopg.Connection, "commit", stage.pausing(psycopg.Connection.commit))
            yield stage


@pytest.mark.parametrize(("start", "first", "second"), CASES)
def test_two_calls_at_once_end_as_if_they_took_turns(stage, start, first, second):
    case = start, CALLS[first], CALLS[second]
    allowed = list(stage.in_turn(*case))
    found = list(stage.interleaved(*case))
    assert len(found) > 3
    for statement, outcome in enumerate(found):
        assert outcome in allowed, f"stopped before statement {statement}"


def test_this_fails_when_a_lock_covers_the_name_and_not_the_customer(stage, monkeypatch):
    def name_only(tx, name):
        tx.lock(name)
        return conversations.get(tx, name)

    monkeypatch.setattr(conversations, "get_locked", name_only)
    case = a_linked_lease_has_just_ended, CALLS["check_chat"], CALLS["release_phone"]
    allowed = list(stage.in_turn(*case))
    assert any(outcome not in allowed for outcome in stage.interleaved(*case))
