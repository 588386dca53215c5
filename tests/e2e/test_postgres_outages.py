"""Whatever happens to PostgreSQL, the answer is no, and Handoff recovers by itself."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from storage import conversations, postgres
from storage.transaction import StorageError
from tests.support import webhooks
from tests.support.postgres import PASSWORD, Cluster, binaries
from tests.support.server import Server, until
from tests.support.stores import sql

PHONE = webhooks.PHONE


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as started:
        yield started


@pytest.fixture
def url(cluster):
    return cluster.database()


@pytest.fixture
def app(make_app, url, whatsapp):
    return make_app(whatsapp, DATABASE_URL=url)


def check(server, conversation="3:42"):
    """A call that hangs fails the test. Handoff's own limits add up to less than half of this."""
    return server.call("POST", "/v1/check", json={"conversation": conversation}, timeout=20)


OUTAGES = {
    "stopped": (Cluster.stop, Cluster.start),
    "crashed": (lambda cluster: cluster.stop(crash=True), Cluster.start),
    "frozen": (Cluster.freeze, Cluster.thaw),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_is_a_503_for_every_caller_and_loses_nothing(tmp_path, cluster, url, outage):
    begin, end = OUTAGES[outage]
    with Server(tmp_path, DATABASE_URL=url) as server, ThreadPoolExecutor(30) as pool:
        ticket = server.post("/v1/check", conversation="3:43")["ticket"]
        server.post("/v1/lock", conversation="3:42", owner="Ana")
        begin(cluster)
        try:
            answers = list(pool.map(check, [server] * 30, ["3:43"] * 30))
            assert server.call("GET", "/healthz", timeout=20).status_code == 503
        finally:
            end(cluster)
        assert {(a.status_code, a.json()["bot_may_reply"]) for a in answers} == {(503, False)}
        assert until(lambda: check(server)).json()["owner"] == "Ana"
        assert server.post("/v1/claim", ticket=ticket, text="Hi")["ok"]
        server.post("/v1/lock", conversation="3:44", ttl=1)
        until(lambda: server.get("/v1/alerts", type="lease_expired")["items"])
        assert PASSWORD not in server.log and "Traceback" not in server.log


def test_the_first_call_after_a_restart_is_answered(app, cluster):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(app.lock, [f"3:{n}" for n in range(1, 50)]))
    cluster.restart()
    assert app.check()["reason"] == "human_owns"


def test_a_burst_that_queues_for_longer_than_any_limit_is_all_served(app):
    def slow(tx):
        time.sleep(0.2)
        return tx.lock("b") + tx.lock("a")  # out of order, so that some must start again

    with ThreadPoolExecutor(250) as pool:
        assert len(list(pool.map(app.service.store.run, [slow] * 250))) == 250


def test_calls_through_a_transaction_pooler_get_the_right_answers(make_app, cluster, url):
    def round_trip(name):
        return app.lock(name)["mode"], app.check(name)["ok"], app.release(name)["epoch"]

    with cluster.pooler(url) as pooled, ThreadPoolExecutor(8) as pool:
        app = make_app(DATABASE_URL=pooled)
        assert set(pool.map(round_trip, [f"3:{n}" for n in range(1, 60)])) == {("human", False, 2)}


@pytest.mark.parametrize("cut", [True, False], ids=["connection cut", "no answer"])
def test_a_claim_whose_commit_is_in_doubt_is_never_sent(app, cluster, whatsapp, cut):
    """Waiting for a standby that is not there, a commit is durable but never acknowledged."""
    proposal = {"ticket": app.check(PHONE)["ticket"], "text": "Hello"}
    in_doubt = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    def standbys(names):
        cluster.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        cluster.restart()

    standbys("absent")
    try:
        with ThreadPoolExecutor() as pool:
            failed = pool.submit(app.error, "/v1/send", proposal, status=503)
            if cut:
                until(lambda: cluster.sql(f"SELECT pg_terminate_backend(pid) {in_doubt}"))
            failed.result()
    finally:
        standbys("")
    assert [intent["state"] for intent in app.check(PHONE)["unresolved_sends"]] == ["sending"]
    app.tick(31)
    again = app.post("/v1/send", proposal)
    assert (again["ok"], again["intent"]["state"]) == (False, "uncertain")
    assert (whatsapp.requests, app.alert_types()) == ([], ["send_uncertain"])


def test_a_send_whose_result_cannot_be_recorded_is_not_repeated(app, cluster, whatsapp):
    proposal = {"ticket": app.check(PHONE)["ticket"], "text": "Hello"}
    whatsapp.on_delivery = lambda _: cluster.stop(crash=True)
    try:
        app.error("/v1/send", proposal, status=503)
    finally:
        cluster.start()
    app.clock.advance(31)
    again = until(lambda: app.call("POST", "/v1/send", json=proposal).json.get("intent"))
    assert (again["state"], whatsapp.texts) == ("uncertain", ["Hello"])


def test_a_stuck_replica_holds_up_one_customer_and_then_loses_its_lock(app, url):
    def stuck(tx):
        conversations.get_locked(tx, "3:42")
        assert app.lock("3:43")["ok"]
        app.error("/v1/check", conversation="3:42", status=503)
        until(lambda: app.call("POST", "/v1/lock", json={"conversation": "3:42"}).json["ok"])

    with closing(postgres.PostgresStore(url)) as store, pytest.raises(StorageError):
        store.run(stuck)


def test_a_database_that_cannot_record_a_takeover_gives_no_permission(app, cluster):
    assert app.check()["ok"]
    cluster.sql("ALTER SYSTEM SET default_transaction_read_only = on")
    cluster.sql("SELECT pg_reload_conf()")
    try:
        until(lambda: app.call("GET", "/v1/check?conversation=3:42").status_code == 503)
    finally:
        cluster.sql("ALTER SYSTEM RESET default_transaction_read_only")
        cluster.sql("SELECT pg_reload_conf()")
    until(lambda: app.call("GET", "/v1/check?conversation=3:42").json["ok"])


def test_after_a_takeover_finds_the_disk_full_no_permission_is_given(app, url):
    """Triggers raise the error that a full disk does, on whatever needs room."""
    full = "LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'"
    sql(
        url,
        f"""CREATE FUNCTION no_row() RETURNS trigger {full};
        CREATE FUNCTION no_table() RETURNS event_trigger {full};
        CREATE TRIGGER no_row BEFORE INSERT ON history EXECUTE FUNCTION no_row();
        CREATE EVENT TRIGGER no_table ON ddl_command_start WHEN TAG IN ('CREATE TABLE AS')
            EXECUTE FUNCTION no_table()""",
    )
    app.error("/v1/lock", conversation="3:42", status=503)
    app.error("/v1/check", conversation="3:42", status=503)
    sql(url, "DROP FUNCTION no_row, no_table CASCADE")
    assert app.check()["ok"]


def test_commits_are_durable_even_where_the_database_says_not_to_wait(cluster, url):
    cluster.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    postgres.prepare(url)
    with closing(postgres.PostgresStore(url)) as store:
        assert store.run(lambda tx: tx.execute("SHOW synchronous_commit")) == [("on",)]


def test_the_time_is_the_databases(url, monkeypatch):
    postgres.prepare(url)
    with closing(postgres.PostgresStore(url)) as store:
        read = f"SELECT {postgres.NOW}"
        monkeypatch.setattr("time.time", lambda: 0.0)
        assert sql(url, read) < [(store.run(lambda tx: tx.now),)] < sql(url, read)


def test_replicas_move_a_lease_once_when_the_databases_clock_is_set(make_app, url, clock):
    replicas = [make_app(DATABASE_URL=url) for _ in range(4)]
    replicas[0].lock(ttl=600)
    for replica in replicas:
        replica.tick()
    clock.set_by(86400)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda replica: replica.check()["ttl"], replicas)) == [600] * 4


def test_a_replica_stops_answering_once_a_newer_release_has_upgraded_the_store(app, url):
    assert app.check()["ok"]
    sql(url, "INSERT INTO migrations VALUES (99)")
    app.error("/v1/check", conversation="3:42", status=503)


def spend_a_ticket(server):
    proposal = {"ticket": server.post("/v1/check", conversation=PHONE)["ticket"], "text": "Hi"}
    assert server.post("/v1/send", proposal)["ok"]
    return proposal


def test_after_pg_restore_and_a_fence_no_old_ticket_sends(tmp_path, cluster, url, whatsapp):
    dump, restored = tmp_path / "handoff.dump", cluster.database()
    with Server(tmp_path, DATABASE_URL=url, **whatsapp.settings) as server:
        server.post("/v1/lock", conversation="3:42", owner="Ana")
        subprocess.run([binaries() / "pg_dump", "-Fc", "-f", dump, url], check=True)
        spent = spend_a_ticket(server)
    subprocess.run(
        [binaries() / "pg_restore", "-1", "--no-owner", "-d", restored, dump], check=True
    )
    server.settings["DATABASE_URL"] = restored
    assert server.cli("fence", "--yes").returncode == 0
    with server:
        assert server.call("POST", "/v1/send", json=spent).status_code == 400
        assert check(server).json()["owner"] == "Ana"
        spend_a_ticket(server)
    assert len(whatsapp.texts) == 2


def test_a_replica_follows_a_failover_and_a_fence_covers_what_it_lost(tmp_path, whatsapp):
    with Cluster(fsync="off") as primary:
        standby = Cluster(copy_of=primary, fsync="off")
        url = primary.url.replace("/postgres", f",127.0.0.1:{standby.port}/postgres")
        with Server(tmp_path, DATABASE_URL=url, **whatsapp.settings) as server:
            server.post("/v1/lock", conversation="3:42", owner="Ana")
            with standby:
                spent = spend_a_ticket(server)
                primary.stop(crash=True)
                assert until(lambda: check(server)).json()["owner"] == "Ana"
                assert server.cli("fence", "--yes").returncode == 0
                assert server.call("POST", "/v1/send", json=spent).status_code == 400
    assert len(whatsapp.texts) == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PASSWORD, f"{PASSWORD}x", "password authentication failed"),
        ("/handoff_", "/absent_", "does not exist"),
        (PASSWORD, f"{PASSWORD}%", "%25"),
        (PASSWORD, f"a@{PASSWORD}", "%40"),
        (PASSWORD, f"a/{PASSWORD}", "%2F"),
    ],
)
@pytest.mark.parametrize("command", ["serve", "list"])
def test_a_wrong_url_names_the_cause_and_not_the_password(tmp_path, url, old, new, cause, command):
    result = Server(tmp_path, DATABASE_URL=url.replace(old, new)).cli(command)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert PASSWORD not in result.stderr


def test_replicas_must_be_given_their_key(tmp_path, url):
    result = Server(tmp_path, DATABASE_URL=url, API_KEY="").cli("serve")
    assert (result.returncode, "HANDOFF_API_KEY is needed" in result.stderr) == (2, True)


@pytest.mark.parametrize("table", ["conversations (id int)", "migrations (name text)"])
def test_the_database_of_chatwoot_or_n8n_is_not_touched(url, table):
    sql(url, f"CREATE TABLE {table}")
    with pytest.raises(StorageError, match="another program's tables"):
        postgres.prepare(url)
    assert sql(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(1,)]
