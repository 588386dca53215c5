"""`handoff backup`, `restore` and `fence`, beside a service that stays open."""

import os
import re
import shutil
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest
from click.testing import CliRunner

from handoff.cli import main
from storage.transaction import StorageError
from tests.support import webhooks
from tests.support.app import App
from tests.support.server import Server, until
from tests.support.stores import Clock, store_settings

sqlite_only = pytest.mark.sqlite_only


@pytest.fixture
def clock():
    """Starts at the real time, which is what the commands read."""
    clock = Clock()
    clock.now = time.time()
    return clock


@pytest.fixture
def cli(tmp_path):
    def run(*args, status=0, input=None, **settings):
        given = store_settings(tmp_path / "data") | settings
        env = {f"HANDOFF_{name}": str(value) for name, value in given.items()}
        result = CliRunner().invoke(main, map(str, args), input, env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.db"


@pytest.fixture
def live(tmp_path):
    return tmp_path / "data" / "handoff.db"


def claim(app, epoch, conversation="3:42"):
    return app.post("/v1/claim", conversation=conversation, epoch=epoch, intent_id="x", text="Hi")


def change(path, statement):
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute(statement)


def test_a_fence_voids_every_ticket_and_epoch(app, cli):
    app.lock()
    app.release()
    issued = [app.check("3:42"), app.check("3:99")]
    assert "No earlier ticket or epoch can send" in cli("fence", "--yes")
    for answer in issued:
        assert "not issued" in app.error("/v1/claim", ticket=answer["ticket"], text="Hi")
        assert claim(app, answer["epoch"], answer["conversation"])["reason"] == "stale_epoch"
        fresh = app.check(answer["conversation"])
        assert claim(app, fresh["epoch"], answer["conversation"])["ok"]


def test_a_fence_keeps_holds_leases_and_keys(app, cli):
    key = app.key("bot")
    before = app.lock(owner="Ana", ttl=600)
    cli("fence", "--yes")
    after = app.post("/v1/check", key=key, conversation="3:42")
    assert (after["owner"], after["expires_at"]) == ("Ana", before["expires_at"])


def test_a_fence_makes_a_send_in_flight_uncertain_and_says_so(app, cli):
    claim(app, 0)
    assert app.lock(owner="Ana")["mode"] == "handoff_pending"
    assert "uncertain   1" in cli("fence", "--yes")
    answer = app.check()
    assert [intent["state"] for intent in answer["unresolved_sends"]] == ["uncertain"]
    assert (answer["mode"], app.alert_types()) == ("human", ["send_uncertain"])


def test_after_a_fence_the_bot_is_not_given_what_it_may_have_answered(app, cli):
    app.chatwoot(webhooks.customer_message, "Before")
    assert app.chatwoot(webhooks.bot_reply)["author"] == "bot"
    app.clock.advance(1)
    app.chatwoot(webhooks.customer_message, "Perhaps answered")
    assert "unanswered  1" in cli("fence", "--yes")
    assert app.chatwoot(webhooks.customer_message, "After")["text"] == "After"


def test_epochs_rise_at_a_fence_even_if_the_clock_is_behind(app, cli):
    app.lock()
    app.service.store.run(lambda tx: tx.execute("UPDATE conversations SET epoch = ?", 2**50))
    cli("fence", "--yes")
    assert 2**50 < app.check()["epoch"] < 2**53


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_a_fence_asks_first(app, cli, typed):
    ticket = app.check()["ticket"]
    cli("fence", input=typed, status=1)
    assert app.post("/v1/check", ticket=ticket)["ok"]


@sqlite_only
def test_a_restore_brings_back_the_holds_and_keys_of_the_backup(app, cli, file):
    key = app.key("bot")
    app.lock(owner="Ana")
    cli("backup", file)
    app.release()
    app.lock("3:43")
    cli("restore", file, input="y\n")
    assert app.post("/v1/check", key=key, conversation="3:42")["owner"] == "Ana"
    assert app.check("3:43")["ok"]


@sqlite_only
@pytest.mark.parametrize("disk_lost", [False, True])
def test_nothing_issued_since_the_backup_can_send(make_app, cli, file, live, disk_lost):
    app = make_app()
    app.lock()
    app.release()
    cli("backup", file)
    issued = []
    for _ in range(2):  # the second restore knows nothing of the first
        for name in ("3:42", "3:43"):
            issued.append(app.check(name))
            app.lock(name)
            app.release(name)
            issued.append(app.check(name))
        if disk_lost:
            app.close()
            shutil.rmtree(live.parent)
        cli("restore", "--yes", file)
        for answer in issued:
            name = answer["conversation"]
            assert "not issued" in app.error("/v1/claim", ticket=answer["ticket"], text="Hi")
            assert claim(app, answer["epoch"], name)["reason"] == "stale_epoch"
            assert app.check(name)["epoch"] > answer["epoch"]


@sqlite_only
def test_a_send_that_was_open_in_the_backup_is_uncertain_and_not_repeated(app, cli, file):
    claim(app, 0)
    cli("backup", file)
    app.post("/v1/complete", conversation="3:42", intent_id="x", outcome="sent")
    cli("restore", "--yes", file)
    again = claim(app, app.check()["epoch"])
    assert (again["reason"], again["intent"]["state"]) == ("duplicate", "uncertain")


@sqlite_only
def test_a_send_that_outlives_a_restore_settles_no_other(make_app, whatsapp, cli, file):
    app = make_app(whatsapp)
    cli("backup", file)

    def meanwhile(_):
        cli("restore", "--yes", file)
        claim(app, app.check()["epoch"])

    whatsapp.on_delivery = meanwhile
    sent = app.post("/v1/send", ticket=app.check(webhooks.PHONE)["ticket"], text="Hello")
    assert (sent["ok"], whatsapp.texts) == (True, ["Hello"])
    assert [intent["state"] for intent in app.check()["unresolved_sends"]] == ["sending"]


@sqlite_only
@pytest.mark.parametrize("row_reused", [False, True])
def test_a_call_that_waits_through_a_restore_gets_no_ticket(app, cli, file, row_reused):
    cli("backup", file)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(app.chatwoot, webhooks.customer_message, query="wait=60")
        until(app.service.waits.conversations)
        cli("restore", "--yes", file)
        if row_reused:
            body = webhooks.customer_message(conversation=7, phone="+14155550100", at=app.clock.now)
            app.chatwoot(body, key=app.key("events"))
        app.service.stop()
        assert waiting.result()["bot_may_reply"] is False
    if row_reused:
        assert app.chatwoot(body)["bot_may_reply"]


@sqlite_only
def test_a_restore_keeps_the_store_that_it_replaces(app, cli, file, live):
    cli("backup", file)
    app.lock(owner="Ana")
    said = cli("restore", "--yes", file)
    (kept,) = live.parent.glob("replaced-*")
    assert str(kept) in said
    cli("restore", "--yes", kept)
    assert app.check()["owner"] == "Ana"


@sqlite_only
def test_a_restore_replaces_a_store_that_is_damaged(app, cli, file, live):
    app.lock(owner="Ana")
    cli("backup", file)
    app.close()
    live.write_bytes(b"damaged" * 1000)
    assert "restart" in cli("restore", "--yes", file)
    assert app.check()["owner"] == "Ana"
    assert [kept.read_bytes()[:7] for kept in live.parent.glob("replaced-*")] == [b"damaged"]


@sqlite_only
def test_a_backup_that_is_copied_into_place_must_be_restored_first(make_app, cli, file, live):
    app = make_app()
    ticket = app.check()["ticket"]
    cli("backup", file)
    app.close()
    shutil.copy(file, live)
    with pytest.raises(StorageError, match="Run `handoff restore"):
        make_app()
    cli("restore", "--yes", live)
    assert "not issued" in make_app().error("/v1/check", ticket=ticket)


def overwrite(path, offset, data):
    with path.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


SPOILED = {
    "missing": (lambda path: path.unlink(), "does not exist"),
    "empty": (lambda path: path.write_bytes(b""), "not a Handoff store"),
    "text": (lambda path: path.write_text("Dear diary, " * 100), "not a database"),
    "cut short": (lambda path: os.truncate(path, path.stat().st_size // 2), "malformed"),
    "a bad page": (lambda path: overwrite(path, 5 * 4096, b"\xff" * 4096), "damaged|malformed"),
    "another program's": (lambda path: change(path, "PRAGMA application_id=0"), "not a Handoff"),
    "newer": (lambda path: change(path, "INSERT INTO migrations VALUES (99)"), "newer Handoff"),
}


@sqlite_only
@pytest.mark.parametrize("how", SPOILED)
def test_a_bad_file_is_refused_and_nothing_is_lost(app, cli, file, live, how):
    spoil, cause = SPOILED[how]
    cli("backup", file)
    spoil(file)
    ticket = app.check("3:43")["ticket"]
    app.lock(owner="Ana")
    before = sorted(live.parent.iterdir()), file.exists() and file.read_bytes()
    assert re.search(cause, cli("restore", "--yes", file, status=2))
    assert (sorted(live.parent.iterdir()), file.exists() and file.read_bytes()) == before
    assert (app.check()["owner"], app.post("/v1/check", ticket=ticket)["ok"]) == ("Ana", True)


@sqlite_only
def test_a_restore_asks_first(app, cli, file):
    cli("backup", file)
    app.lock()
    cli("restore", file, input="", status=1)
    assert not app.check()["ok"]


@sqlite_only
def test_a_backup_is_one_private_file_and_replaces_the_last(app, cli, file, tmp_path):
    cli("backup", file)
    app.lock(owner="Ana")
    cli("backup", file)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "backup.db"}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert b"Ana" in file.read_bytes()


@sqlite_only
def test_a_backup_overwrites_nothing_but_a_backup(app, cli, live, tmp_path, clock):
    app.lock(owner="Ana")
    App(tmp_path / "other", clock).close()
    (tmp_path / "notes.txt").write_text("Mine")
    (tmp_path / "link").symlink_to(live)
    for target in [live, f"{live}-wal", "link", "notes.txt", "other/handoff.db"]:
        assert "Choose another name" in cli("backup", tmp_path / target, status=2)
    assert (app.check()["owner"], (tmp_path / "notes.txt").read_text()) == ("Ana", "Mine")


@sqlite_only
def test_a_backup_that_cannot_be_made_names_the_cause(make_app, cli, file, tmp_path):
    assert "There is no store" in cli("backup", file, status=2)
    make_app()
    assert "No such file or directory" in cli("backup", tmp_path / "no" / "b.db", status=2)
    assert not file.exists()


def test_backup_and_restore_send_a_postgresql_user_to_its_own_tools(cli, file):
    url = "postgresql://127.0.0.1/never_reached"
    file.touch()
    assert "pg_dump" in cli("backup", file, status=2, DATABASE_URL=url)
    assert "pg_restore" in cli("restore", "--yes", file, status=2, DATABASE_URL=url)


@sqlite_only
def test_a_real_server_answers_every_call_through_a_backup_and_a_restore(tmp_path, file):
    done, locked = threading.Event(), []

    def keep_locking():
        while not done.is_set():
            locked.append(server.post("/v1/lock", conversation=f"3:{len(locked) + 1}"))

    with Server(tmp_path) as server, ThreadPoolExecutor() as pool:
        load = pool.submit(keep_locking)
        try:
            until(lambda: len(locked) > 10)
            acknowledged = len(locked)
            assert server.cli("backup", file).returncode == 0
            ticket = server.post("/v1/check", conversation="4:1")["ticket"]
            assert server.cli("restore", "--yes", file).returncode == 0
        finally:
            done.set()
        load.result()
        assert server.post("/v1/check", conversation=f"3:{acknowledged}")["mode"] == "human"
        assert server.call("POST", "/v1/check", json={"ticket": ticket}).status_code == 400
