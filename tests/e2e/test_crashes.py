"""Racing bots and agents, faulty providers and SIGKILLs. HANDOFF_TEST_SOAK=1 makes it 200 kills."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from storage import sqlite
from tests.support import crowd
from tests.support.audit import Audit, figures
from tests.support.postgres import Cluster
from tests.support.server import Server, until

KILLS = 200 if os.environ.get("HANDOFF_TEST_SOAK") else 20


class Run:
    def __init__(self, stack):
        self.stack, self.dice = stack, random.Random(0)
        kinds = (crowd.Chatwoot, crowd.WhatsApp, crowd.AlertReceiver)
        self.chatwoot, self.whatsapp, self.receiver = (stack.enter_context(k()) for k in kinds)
        self.settings = self.chatwoot.settings | self.whatsapp.settings | self.receiver.settings
        self.settings |= {"SEND_TIMEOUT": 1, "TTL": 2, "REQUEST_TTL": 2, "MAX_REPLIES": 10**6}
        self.settings["CHATWOOT_NOTES"] = "off"  # they would push replies out of Chatwoot's page
        self.servers = []
        self.crowd = crowd.Crowd(self.servers, self.chatwoot, self.whatsapp)

    def serve(self, directory, **settings):
        self.servers.append(self.stack.enter_context(Server(directory, **self.settings | settings)))
        return self.servers[-1]

    def let_it_work(self):
        """So that every kill meets a service that is busy, however slow the machine."""
        goal = self.crowd.acknowledged + self.dice.randrange(30, 150)
        until(lambda: self.crowd.acknowledged >= goal, timeout=120)
        time.sleep(self.dice.random() * 0.05)

    def audit(self):
        """Once the faults stop, every send must settle and every alert arrive."""
        server = self.servers[0]
        self.receiver.faults = [None]

        def settled():
            time.sleep(0.5)
            states = [server.get("/v1/check", conversation=name) for name in crowd.PHONES]
            sends = [intent["state"] for state in states for intent in state["unresolved_sends"]]
            return "sending" not in sends and not figures(server)["alert_backlog"]

        for name in crowd.PHONES:  # no lease may end while the records are read
            server.post("/v1/release", conversation=name)
        until(settled, timeout=180)
        audit = Audit(server, self.crowd, self.receiver)
        print(
            f"\n{KILLS} kills; {len(audit.answered)} of {len(self.crowd.calls)} calls answered;",
            f"intents {dict(Counter(audit.states.values()))}; {len(audit.alerts)} alerts;",
            f"{audit.overtaken} replies overtaken by a lock;",
            f"{audit.takeovers_during_a_send} takeovers during a send",
        )
        assert not audit.problems, "\n".join(
            f"{problem}, {len(evidence)} times, first: {evidence[0]}"
            for problem, evidence in audit.problems.items()
        )
        # A run that met no race would prove nothing.
        assert audit.overtaken and audit.takeovers_during_a_send
        assert {"sent", "uncertain"} <= set(audit.states.values())
        for each in self.servers:
            assert "Traceback" not in each.log


@pytest.fixture
def run():
    with ExitStack() as stack:
        yield Run(stack)


def workers(server):
    found = subprocess.run(["pgrep", "-P", str(server.process.pid)], capture_output=True)
    return [int(pid) for pid in found.stdout.split()]


@pytest.mark.sqlite_only
def test_the_promises_hold_while_workers_and_whole_servers_are_killed(run, tmp_path):
    server = run.serve(tmp_path, WORKERS=2)
    with run.crowd.racing():
        for number in range(KILLS):
            run.let_it_work()
            if number % 2:
                server.kill()
                server.start()
            else:
                # The older one, which has been serving for longer.
                os.kill(until(lambda: workers(server))[0], signal.SIGKILL)
        run.let_it_work()
    run.audit()
    server.kill()
    with closing(sqlite.connect(server.database)) as connection:
        assert connection.pragma("integrity_check") == "ok"


def test_the_promises_hold_while_replicas_are_killed_and_postgresql_restarts(run, tmp_path):
    cluster = run.stack.enter_context(Cluster())
    replicas = [run.serve(tmp_path / name, DATABASE_URL=cluster.url) for name in "ab"]
    with run.crowd.racing():
        for number in range(KILLS):
            run.let_it_work()
            replica = run.dice.choice(replicas)
            replica.kill()
            if number % 4 == 3:
                run.let_it_work()
                cluster.restart(crash=run.dice.random() < 0.7)
            replica.start()
        run.let_it_work()
    run.audit()
    cluster.sql("CREATE EXTENSION amcheck")
    tables = "pg_class WHERE relnamespace = 'public'::regnamespace AND relkind"
    assert cluster.sql(f"SELECT bt_index_check(oid, true) FROM {tables} = 'i'")
    damage = f"SELECT verify_heapam(oid) FROM {tables} = 'r'"
    assert cluster.sql(damage) == []
