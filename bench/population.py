"""Stores that look like a month of business, at any size.

A pattern of 200 conversations is played through the real API on an injected clock. A store is
copies of that pattern under other numbers, so its rows are exactly what Handoff writes.
"""

import random
import time
from contextlib import closing
from typing import NamedTuple

from storage import deadlines, sqlite
from storage.transaction import DAY
from tests.support import webhooks
from tests.support.app import App
from tests.support.stores import Clock

PATTERN = 200
DAYS = 25  # inside the retention period, so that no erasing runs beside the measurements
QUIET = 2 * 3600  # no deadline of the store's own falls due for this long
MARK = 31000  # in every name of the pattern; copy n has MARK + n in its place

GIVEN = ("Ana", "Bruno", "Carla", "Diego", "Elena", "Fabio", "Gloria", "Hugo")
FAMILY = ("Alves", "Bravo", "Costa", "Duarte", "Estrada", "Ferreira", "Gomez", "Herrera")
SENTENCE = "hello my order has not arrived yet can you tell me when the bike is ready to collect"
STORIES = {
    "answered": 128,
    "taken_over": 24,
    "asked": 16,
    "lapsed": 14,
    "failed": 4,
    "uncertain": 4,
    "held": 6,
    "waiting": 4,
}


class Customer(NamedTuple):
    """With their latest conversation."""

    number: int
    phone: str
    contact_name: str

    @property
    def conversation(self):
        return f"3:{self.number}"

    def chatwoot(self, build, *args, **options):
        body = build(*args, conversation=self.number, phone=self.phone, **options)
        body.get("conversation", body)["meta"]["sender"]["name"] = self.contact_name
        return body

    def copy(self, index):
        old, new = str(MARK), str(MARK + index)
        number = int(str(self.number).replace(old, new, 1))
        return Customer(number, self.phone.replace(old, new, 1), self.contact_name)


def newcomer(serial):
    """In no store."""
    return Customer(90_000_000 + serial, f"+55219{90_000_000 + serial}", "Marta Reyes")


def words(rng):
    return " ".join(rng.choices(SENTENCE.split(), k=rng.randint(4, 24)))


class Population:
    def __init__(self, directory, seed):
        self._rng = random.Random(seed)
        self._clock = Clock()
        self._clock.now = time.time() - DAYS * DAY
        with closing(App(directory, self._clock)) as self._app:
            self._free = self._play_all()
            self._app.service.run(lambda work: deadlines.shift(work.tx, QUIET))
            self._pattern = self._app.settings.database

    def sample(self, rng, size, count):
        """Distinct customers whom the bot may answer, from all over a store of that size."""
        picks = rng.sample(range(size // PATTERN * len(self._free)), count)
        return [self._free[n % len(self._free)].copy(n // len(self._free)) for n in picks]

    def _play_all(self):
        rng, free = self._rng, []
        stories = [story for story, times in STORIES.items() for _ in range(times)]
        rng.shuffle(stories)
        began = self._clock.now
        for index, story in enumerate(stories):
            number = MARK * 1000 + index
            if free and rng.random() < 0.3:
                customer = free.pop(rng.randrange(len(free)))._replace(number=number)
            else:
                name = f"{rng.choice(GIVEN)} {rng.choice(FAMILY)}"
                customer = Customer(number, f"+55119{number}", name)
            self._play(story, customer)
            if story not in ("held", "waiting", "uncertain"):
                free.append(customer)
            self._app.tick(began + (index + 1) * DAYS * DAY / PATTERN - self._clock.now)
        return free

    def _play(self, story, customer):
        app, rng, name = self._app, self._rng, customer.conversation

        def event(build, *args, **options):
            self._clock.advance(rng.uniform(5, 60))
            body = customer.chatwoot(build, *args, at=self._clock.now, **options)
            return app.post("/v1/events/chatwoot", body)

        def question():
            return event(webhooks.customer_message, words(rng))["ticket"]

        def turn(outcome):
            ticket = question()
            assert app.post("/v1/claim", ticket=ticket, text=words(rng))["ok"]
            id = str(webhooks.fresh_id())
            app.post("/v1/complete", ticket=ticket, outcome=outcome, provider_message_id=id)

        for _ in range(rng.randint(1, 3)):
            turn("sent")
        agent = rng.randint(1, 5)
        if story in ("failed", "uncertain"):
            turn(story)
        if story in ("taken_over", "lapsed"):
            ticket = question()
            event(webhooks.agent_reply, words(rng), user=agent)
            assert not app.post("/v1/claim", ticket=ticket, text=words(rng))["ok"]
        if story == "taken_over":
            event(webhooks.resolve)
        if story == "lapsed":
            app.tick(1600)
        if story in ("asked", "waiting"):
            app.post("/v1/request", ticket=question(), reason="Wants a refund")
            app.tick(rng.uniform(30, 600))
        if story == "asked":
            event(webhooks.agent_reply, words(rng), user=agent)
            app.release(name, summary=words(rng))
        if story == "held":
            left = int(time.time() - self._clock.now) + rng.randint(600, DAY)
            app.lock(name, owner="chatwoot:1", ttl=left)

    def build(self, path, size):
        """Returns how many rows it wrote."""
        sqlite.prepare(path)
        with closing(sqlite.connect(path)) as store:
            store.execute(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;"
                "PRAGMA cache_size = -1000000; PRAGMA threads = 2"
            ).fetchall()
            store.execute("ATTACH ? AS pattern", (str(self._pattern),))
            _multiply(store, size // PATTERN)
            store.execute("DETACH pattern; PRAGMA journal_mode = WAL").fetchall()
            return store.total_changes()


RENAMED = {"name", "customer", "conversation", "chatwoot", "phone", "recipient", "contact_id"}
RENAMED |= {"contact"}
UNIQUE = {"key", "twin", "provider_message_id", "alert_id"}
ROW_IDS = {"id", "handback_id", "alert"}
COPIED = ("conversations", "messages", "intents", "handbacks", "history", "alerts", "deliveries")


def _column(name, copies):
    if name in ROW_IDS:
        return f"(p.{name} - 1) * {copies} + n + 1"  # so that ids still rise with time
    if name in RENAMED:
        return f"replace(p.{name}, '{MARK}', mark)"
    return f"p.{name} || '/' || n" if name in UNIQUE else f"p.{name}"


def _multiply(store, copies):
    store.execute("BEGIN; CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, mark TEXT, kram TEXT)")
    marks = [(n, str(MARK + n), str(MARK + n)[::-1]) for n in range(copies)]
    store.executemany("INSERT INTO copies VALUES (?, ?, ?)", marks)
    indexes = store.execute(
        "SELECT name, sql FROM main.sqlite_schema WHERE type = 'index' AND sql IS NOT NULL"
    ).fetchall()
    for name, _ in indexes:
        store.execute(f"DROP INDEX main.{name}")
    for table in COPIED:
        names = [row[1] for row in store.execute(f"PRAGMA main.table_info({table})")]
        store.execute(
            f"INSERT INTO main.{table} SELECT {', '.join(_column(n, copies) for n in names)} "
            f"FROM pattern.{table} p CROSS JOIN copies ORDER BY p.id"
        )
    store.execute(
        f"""
        INSERT INTO main.terms SELECT
            iif(term LIKE '<%', replace(term, '{str(MARK)[::-1]}', kram),
                replace(term, '{MARK}', mark)),
            replace(conversation, '{MARK}', mark)
        FROM pattern.terms CROSS JOIN copies ORDER BY 1, 2;
        INSERT INTO main.counters SELECT day, name, slot, value * {copies} FROM pattern.counters;
        INSERT INTO main.marks SELECT * FROM pattern.marks;
        INSERT INTO main.grants VALUES ('bot', 'refund')
        """
    )
    for _, sql in indexes:
        store.execute(sql)
    store.execute("COMMIT")
