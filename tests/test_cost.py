import pytest

from handoff.usecases import overview
from tests.support.console import Chat
from tests.support.pages import PAGES, Browser


@pytest.mark.sqlite_only
def test_a_page_does_the_same_work_in_a_store_a_hundred_times_the_size(app, monkeypatch):
    """Counts the steps of SQLite's virtual machine, which a scan or a sort multiplies."""
    for name in ("PAGE", "COUNTED", "TIMELINE"):
        monkeypatch.setattr(overview, name, 10)
    Chat(app, 42, "Marta").customer("hi").bot("Hello", "uncertain").agent("Hi")
    Chat(app, 1, "Tom").customer("hi").bot("Hello", "uncertain").call("request")
    Chat(app, 2, "Tom").customer("hi").call("lock", ttl=100)
    Chat(app, 3, "Tom").customer("hi").call("lock")
    Chat(app, 4, "Tom").customer("hi")
    browser, steps = Browser(app), []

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
        connection = app.service.store._cursor.connection
        steps.clear()
        connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
        browser.page(path)
        connection.set_progress_handler(None)
        return len(steps)

    app.service.run(copy, range(100, 160))
    small = {path: cost(path) for path in PAGES}
    app.service.run(copy, range(1000, 7000))
    assert min(small.values()) > 0
    assert {path: (n, cost(path)) for path, n in small.items() if cost(path) > n * 1.1} == {}
