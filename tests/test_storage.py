"""What both engines promise, then what is particular to the SQLite file."""

import math
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest
from msgspec.structs import replace

from handoff import settings
from storage import conversations, marks, schema, sqlite
from storage.records import Conversation, Delivery, Entry, Intent, Record
from storage.transaction import StorageError
from tests.support.app import App
from tests.support.stores import open_store, store_settings

sqlite_only = pytest.mark.sqlite_only

CONVERSATION = Conversation("3:42", "chatwoot", "3:42", 1.0, 0)
INTENT = Intent("3:42", "i_1", 0, "bot", None, "sending", "Hi", "f", "[]", None, 1.0, 31.0)


@pytest.fixture
def opened(tmp_path, clock):
    """Each call opens the same store again, as another process would."""
    stores = []

    def open_again():
        stores.append(open_store(settings.load({"HANDOFF_DATA_DIR": str(tmp_path / "d")}), clock))
        return stores[-1]

    yield open_again
    for store in stores:
        store.close()


@pytest.fixture
def store(opened):
    return opened()


def sql(store, statement, *params):
    return store.run(lambda tx: tx.execute(statement, *params))


def insert(store, *records):
    return store.run(lambda tx: [tx.insert(record) for record in records])


def rows(store, kind):
    return store.run(lambda tx: tx.select(kind, "ORDER BY id"))


def test_what_one_process_commits_the_next_one_reads(opened):
    saved = insert(opened(), CONVERSATION)
    assert rows(opened(), Conversation) == saved == [replace(CONVERSATION, id=1)]


def test_work_that_raises_leaves_nothing_and_the_store_goes_on(store):
    def work(tx):
        tx.insert(CONVERSATION)
        tx.count("handoffs")
        raise KeyError

    with pytest.raises(KeyError):
        store.run(work)
    assert (rows(store, Conversation), store.run(marks.totals)) == ([], {})
    assert insert(store, CONVERSATION) == rows(store, Conversation)


def test_a_transaction_has_the_time_of_its_start(store, clock):
    clock.advance(12)
    assert store.run(lambda tx: tx.now) == clock.now


@pytest.mark.parametrize("kind", Record.__subclasses__())
def test_a_records_fields_are_its_tables_columns_in_order(store, kind):
    script = re.search(rf"TABLE {kind.table} \((.*?)\) STRICT", "".join(schema.MIGRATIONS), re.S)
    assert tuple(re.findall(r"^ +([a-z_]+) ", script[1], re.M)) == kind.__struct_fields__
    named = sql(store, f"SELECT {', '.join(kind.__struct_fields__)} FROM {kind.table}")
    assert [kind(*row) for row in named] == rows(store, kind)


@pytest.mark.parametrize(
    "text",
    ["", "a\0b", "\uffff", "\uffff0", "\uffff1\0", "¿ñ? 😀", "'; DROP TABLE x; -- ? $1 %s \\"],
    ids=ascii,
)
def test_text_comes_back_as_it_went_in_and_finds_its_row(store, text):
    (saved,) = insert(store, Entry("3:42", 1.0, "refused", "bot", None, 0, text=text))
    assert store.run(lambda tx: tx.select(Entry, "WHERE text = ?", text)) == [saved]


def test_numbers_keep_every_bit(store):
    at = math.nextafter(1_800_000_000.1, math.inf)
    saved = insert(store, replace(CONVERSATION, epoch=2**53 - 1, created_at=at, inbox_id=2**62))
    assert rows(store, Conversation) == saved


def test_text_sorts_by_its_bytes(store):
    names = ["b", "B", "a b", "ab", "é", "z", "+1", "_"]
    insert(store, *[replace(CONVERSATION, name=name) for name in names])
    found = sql(store, "SELECT name FROM conversations ORDER BY name")
    assert [name for (name,) in found] == sorted(names)


def test_an_update_leaves_the_other_columns_alone(store):
    (old,) = insert(store, CONVERSATION)
    sql(store, "UPDATE conversations SET epoch = 7")
    store.run(lambda tx: tx.update(old, replace(old, revision=2)))
    assert rows(store, Conversation) == [replace(old, epoch=7, revision=2)]


@pytest.mark.parametrize(
    "records",
    [
        pytest.param([CONVERSATION, CONVERSATION], id="one name twice"),
        pytest.param([replace(CONVERSATION, mode="robot")], id="an unknown mode"),
        pytest.param([replace(CONVERSATION, mode="human")], id="human with no owner"),
        pytest.param([replace(CONVERSATION, owner="Ana")], id="bot with an owner"),
        pytest.param([replace(CONVERSATION, expires_at=9.0)], id="bot with a lease"),
        pytest.param([replace(CONVERSATION, epoch="many")], id="text for a number"),
        pytest.param([INTENT, replace(INTENT, intent_id="i_2")], id="two sends in flight"),
        pytest.param([INTENT, replace(INTENT, state="sent")], id="one intent twice"),
        pytest.param([replace(INTENT, state="maybe")], id="an unknown state"),
        pytest.param([Delivery(1, "log", None, 1.0)] * 2, id="one delivery twice"),
    ],
)
def test_the_database_itself_refuses(store, records):
    with pytest.raises(StorageError, match="cannot be used"):
        insert(store, *records)
    assert rows(store, type(records[0])) == []


def test_no_update_is_lost_between_threads_and_processes(opened):
    def bump(tx):
        c = conversations.get_locked(tx, "3:42") or tx.insert(CONVERSATION)
        tx.update(c, replace(c, epoch=c.epoch + 1))
        tx.count("bumps")

    stores = [opened(), opened()]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda store: store.run(bump), stores * 30))
    assert [c.epoch for c in rows(stores[0], Conversation)] == [60]
    assert stores[1].run(marks.totals) == {"bumps": 60}


def test_processes_that_start_together_create_one_store(opened, tmp_path):
    store_settings(tmp_path / "d")
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(lambda _: opened(), range(4)))
    assert len({store.run(lambda tx: tx.header.secret) for store in stores}) == 1
    versions = sql(stores[0], "SELECT version FROM migrations ORDER BY version")
    assert versions == [(n + 1,) for n in range(len(schema.MIGRATIONS))]


def test_the_next_release_upgrades_the_store_once_and_keeps_its_rows(opened, store, monkeypatch):
    saved = insert(store, CONVERSATION)
    added = "CREATE TABLE later (n INTEGER NOT NULL) STRICT; INSERT INTO later VALUES (1)"
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, added])
    opened()
    upgraded = opened()
    assert (sql(upgraded, "SELECT n FROM later"), rows(upgraded, Conversation)) == ([(1,)], saved)


def test_an_upgrade_that_fails_leaves_the_old_format(opened, store, monkeypatch):
    saved = insert(store, CONVERSATION)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM conversations", "x"])
        opened()
    assert rows(opened(), Conversation) == saved


def test_a_store_from_a_newer_release_is_refused(opened, store):
    sql(store, "INSERT INTO migrations VALUES (99)")
    with pytest.raises(StorageError, match="format 99, from a newer Handoff"):
        opened()


def test_a_ticket_from_another_store_is_refused(app, tmp_path, clock):
    with closing(App(tmp_path / "other", clock)) as other:
        ticket = other.check()["ticket"]
    for path, more in [("check", {}), ("request", {}), ("claim", {"text": "Hi"})]:
        assert "not issued by this Handoff" in app.error(f"/v1/{path}", ticket=ticket, **more)
    assert app.history() == []


@sqlite_only
def test_sqlite_has_the_fix_for_the_wal_reset_bug(store):
    ((version,),) = sql(store, "SELECT sqlite_version()")
    assert tuple(map(int, version.split("."))) >= (3, 51, 3)


@sqlite_only
def test_every_commit_is_synced_and_erased_text_is_overwritten(store):
    wanted = {"journal_mode": "wal", "synchronous": 2, "secure_delete": 1}
    assert {name: sql(store, f"PRAGMA {name}")[0][0] for name in wanted} == wanted


@sqlite_only
def test_the_files_are_private(store):
    insert(store, CONVERSATION)
    folder = store.path.parent
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}
    assert modes == {
        "d": 0o700,
        **{f"handoff.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")},
    }


@sqlite_only
def test_a_newer_releases_file_is_not_touched(store):
    sql(store, "INSERT INTO migrations VALUES (99)")
    store.close()
    before = store.path.read_bytes()
    for use in (lambda: sqlite.prepare(store.path), lambda: insert(store, CONVERSATION)):
        with pytest.raises(StorageError, match="newer Handoff"):
            use()
    assert store.path.read_bytes() == before


@sqlite_only
def test_only_the_service_upgrades_an_older_file(store, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "SELECT 1"])
    with pytest.raises(StorageError, match="`handoff serve` upgrades it"):
        rows(store, Conversation)


@sqlite_only
@pytest.mark.parametrize("is_a_database", [True, False])
def test_another_programs_file_is_not_touched(tmp_path, is_a_database):
    path = tmp_path / "handoff.db"
    if is_a_database:
        with closing(apsw.Connection(str(path))) as other:
            other.execute("CREATE TABLE orders (id)")
    else:
        path.write_text("Dear diary, " * 100)
    before = path.read_bytes()
    with pytest.raises(StorageError, match=r"not a (Handoff store|database)"):
        sqlite.prepare(path)
    assert path.read_bytes() == before


@sqlite_only
def test_a_deleted_file_is_neither_used_nor_made_again(store):
    insert(store, CONVERSATION)
    store.path.unlink()
    with pytest.raises(StorageError, match="There is no store"):
        rows(store, Conversation)
    assert not store.path.exists()


@sqlite_only
def test_a_file_that_was_swapped_is_not_used(store):
    insert(store, CONVERSATION)
    shutil.copy(store.path, store.path.with_name("copy")).replace(store.path)
    with pytest.raises(StorageError, match="was replaced"):
        rows(store, Conversation)
