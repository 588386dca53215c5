"""`handoff copy`: whole and verified, or not at all."""

from contextlib import closing

import pytest

from storage import postgres, transfer
from storage.transaction import StorageError
from tests import fixtures
from tests.support.app import App
from tests.support.postgres import Cluster
from tests.support.server import Server
from tests.support.stores import sql

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(scope="module")
def cluster():
    with Cluster(fsync="off") as started:
        yield started


@pytest.fixture
def url(cluster):
    return cluster.database()


@pytest.fixture
def replica(tmp_path, url):
    """Its data folder is that of `app`."""
    return Server(tmp_path, DATABASE_URL=url)


@pytest.fixture
def held(app):
    with closing(app):
        held = fixtures.fill(app)
        odd = "INSERT INTO marks VALUES (?, 0.1)"
        app.service.store.run(lambda tx: tx.execute(odd, "\0 \uffff \t \n \\N"))
    return held


def tables(url):
    return sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")


@pytest.mark.parametrize("started_before", [False, True])
def test_every_row_arrives_and_all_goes_on_working(held, replica, url, make_app, started_before):
    if started_before:
        postgres.prepare(url)
    before = {path: path.read_bytes() for path in replica.data.iterdir()}
    result = replica.cli("copy")
    assert (result.returncode, "grants: 1 rows, verified" in result.stderr) == (0, True), result
    assert {path: path.read_bytes() for path in replica.data.iterdir()} == before
    moved = make_app(DATABASE_URL=url)
    fixtures.assert_holds(moved.service.store, fixtures.contents(replica.database))
    fixtures.assert_carries_on(moved, held)


def test_the_last_commits_of_a_server_that_was_killed_are_copied(tmp_path, replica):
    with Server(tmp_path) as old:
        old.post("/v1/lock", conversation="3:42", owner="Ana")
        ticket = old.post("/v1/check", conversation="3:43")["ticket"]
    files = [old.database, old.data / "handoff.db-wal"]
    before = [path.read_bytes() for path in files]
    assert replica.cli("copy").returncode == 0
    assert [path.read_bytes() for path in files] == before
    with replica:
        assert replica.post("/v1/check", conversation="3:42")["owner"] == "Ana"
        assert replica.post("/v1/claim", ticket=ticket, text="Hi")["ok"]


def test_a_store_that_is_being_served_is_refused(tmp_path, replica, url):
    with Server(tmp_path) as old:
        assert "Stop Handoff" in replica.cli("copy").stderr
        assert old.post("/v1/lock", conversation="3:42")["ok"]
    assert tables(url) == []


def test_a_store_with_rows_of_its_own_is_not_copied_into(held, replica, url, tmp_path, clock):
    with closing(App(tmp_path / "other", clock, DATABASE_URL=url)) as other:
        ticket = other.check()["ticket"]
        other.lock("3:7")
        assert "is not empty" in replica.cli("copy").stderr
        assert other.post("/v1/check", ticket=ticket)["ok"]


def test_a_switch_that_would_leave_the_holds_behind_is_refused(held, replica, url):
    result = replica.cli("serve")
    assert (result.returncode, "`handoff copy`" in result.stderr, tables(url)) == (2, True, [])


def test_a_copy_that_is_cut_off_leaves_nothing_and_can_be_repeated(held, replica, url, cluster):
    def cut(line):
        if line.startswith("history"):
            ours = "FROM pg_stat_activity WHERE application_name = 'handoff'"
            cluster.sql(f"SELECT pg_terminate_backend(pid, 10000) {ours}")

    with pytest.raises(StorageError, match="cannot be used"):
        transfer.copy(replica.database, url, cut)
    assert tables(url) == []
    assert replica.cli("copy").returncode == 0


def test_a_value_that_arrives_changed_fails_the_copy(held, replica, url):
    postgres.prepare(url)
    sql(url, "ALTER TABLE grants ALTER action TYPE char(20)")  # pads it with spaces
    secret = sql(url, "SELECT secret FROM header")
    assert "The copy of grants differs" in replica.cli("copy").stderr
    assert (sql(url, "SELECT secret FROM header"), sql(url, "TABLE history")) == (secret, [])


def test_a_large_table_reports_its_progress(held, replica, url, monkeypatch):
    monkeypatch.setattr(transfer, "REPORT_EVERY", 2)
    lines = []
    transfer.copy(replica.database, url, lines.append)
    ((total,),) = sql(url, "SELECT count(*) FROM history")
    assert f"history: 4 of {total} rows" in lines


def test_a_copy_names_what_is_missing(tmp_path, replica, url):
    assert "There is no store" in replica.cli("copy").stderr
    assert "Set HANDOFF_DATABASE_URL" in Server(tmp_path).cli("copy").stderr
    assert tables(url) == []
