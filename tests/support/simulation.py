"""Handoff's real use cases and store, in a world that a test moves one step at a time.

Outbound calls go straight to the providers' stand-ins, with no socket. A slow send is parked in
its own thread until the test lets the provider answer, so every run can be repeated exactly.
"""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from unittest import mock
from urllib.parse import urlsplit

import msgspec

from handoff import decoding, inputs
from handoff.channels import chatwoot, http, whatsapp
from handoff.usecases import commands, events, gate
from handoff.usecases.access import WORKFLOW, Caller
from handoff.usecases.inbox import Delivered
from handoff.web import api
from storage.records import Alert, Entry
from storage.transaction import StorageError
from tests.support import providers
from tests.support.app import App
from tests.support.stores import Clock

CALLER = Caller("test", WORKFLOW)
CALLS = {call.path.removeprefix("/v1/"): call for call in api.CALLS}
# What the provider does with a send, and what Handoff can know from that.
FATES = {"accept": "sent", "refuse": "failed", "drop": "uncertain", "break": "uncertain"}


class Killed(BaseException):
    pass


class _Impatient:
    """The gate's `time`. Nothing settles while a step runs, so its wait may end at once."""

    now = 0

    def monotonic(self):
        return self.now

    def sleep(self, _):
        self.now += 1000


class Parked:
    """A call to /v1/send whose provider has yet to answer."""

    def __init__(self):
        self.stopped, self.resumed = SimpleQueue(), SimpleQueue()
        self.future = None

    def resume(self, killed=False):
        self.resumed.put(killed)
        with suppress(Killed):
            return self.future.result()


@contextmanager
def simulated():
    with ExitStack() as stack:
        world = World(stack)
        stack.enter_context(mock.patch.object(http, "make", world.make))
        stack.enter_context(mock.patch.object(gate, "time", _Impatient()))
        # Nothing here goes through Flask, and building its routes would be a third of the run.
        stack.enter_context(mock.patch("tests.support.app.create_app", lambda *_: None))
        stack.enter_context(mock.patch.object(logging.getLogger("handoff"), "disabled", True))
        yield world


class World:
    def __init__(self, stack):
        self.chatwoot = stack.enter_context(providers.Chatwoot())
        self.whatsapp = stack.enter_context(providers.WhatsApp())
        self.receiver = stack.enter_context(providers.AlertReceiver())
        self._stand_ins = {s.port: s for s in (self.chatwoot, self.whatsapp, self.receiver)}
        self._threads = stack.enter_context(ThreadPoolExecutor(100))
        self._local = threading.local()

    def begin(self, directory, **settings):
        self.clock = Clock()
        self.clock.advance(0.5)
        self._directory, self._settings = directory, settings
        self.chatwoot.messages.clear()
        for stand_in in self._stand_ins.values():
            stand_in.deliveries.clear()
            self._settings |= stand_in.settings
        self.fate, self.down = "accept", set()
        self.submissions = []  # (intent id, fate, delivery)
        self.reads = []  # (conversation, the ids of the messages listed)
        # The store fails once: at the nth statement from now, or at one that starts so.
        self.fault, self.faulted = None, False
        self._last = {Entry: 0, Alert: 0}
        self.start()

    def start(self):
        self.app = App(self._directory, self.clock, **self._settings)
        store = self.app.service.store
        run = store.run
        store.run = lambda work: run(self._faulty(work) if self.fault else work)

    def _faulty(self, work):
        def faulty(tx):
            def execute(sql, *params, real=tx.execute):
                if isinstance(self.fault, int):
                    self.fault -= 1
                if self.fault == 0 or (self.fault and sql.startswith(str(self.fault))):
                    self.fault, self.faulted = None, True
                    raise StorageError("The disk failed.")
                return real(sql, *params)

            tx.execute = execute
            return work(tx)

        return faulty

    def call(self, path, **fields):
        call, given = CALLS[path], {k: v for k, v in fields.items() if v is not None}
        return call.handler(self.app.service, CALLER, decoding.convert(call.takes, given))

    def call_slowly(self, path, **fields):
        """The decision or, if the call got as far as the provider, a `Parked`."""
        parked = Parked()

        def run():
            self._local.parked = parked
            try:
                return self.call(path, **fields)
            finally:
                parked.stopped.put(False)

        parked.future = self._threads.submit(run)
        return parked if parked.stopped.get() else parked.future.result()

    def event(self, body):
        service, raw = self.app.service, msgspec.json.encode(body)
        if "entry" in body:
            found = whatsapp.read(raw, service.settings)
        else:
            found = [chatwoot.read(raw, service.settings, None)]
        (decision,) = events.receive(service, found, Delivered())
        return decision

    def look(self, names):
        """The state under each name, and the history entries and alerts that are new."""

        def look(work):
            states = {n: commands.status(work, inputs.Named(conversation=n)) for n in names}
            clause = "WHERE id > ? ORDER BY id"
            return states, *[work.tx.select(kind, clause, id) for kind, id in self._last.items()]

        states, entries, alerts = self.app.service.run(look)
        self._last |= {type(rows[-1]): rows[-1].id for rows in (entries, alerts) if rows}
        return states, entries, alerts

    def make(self, call, deadline):
        url = urlsplit(call.url)
        stand_in, method = self._stand_ins[url.port], "POST" if call.body else "GET"
        request = providers.Request(method, url.path, {}, call.headers, call.body)
        kind = "alert" if stand_in is self.receiver else stand_in.kind(request)
        if kind in self.down:
            raise http.NoAnswer("the connection broke")
        status, body = (self._send if kind == "send" else self._other)(stand_in, request, kind)
        return http.Answer(status, body if isinstance(body, bytes) else json.dumps(body).encode())

    def _other(self, stand_in, request, kind):
        status, body = stand_in.answer(request)
        if kind == "read":
            name = "{}:{}".format(*stand_in.PATH.fullmatch(request.path).groups())
            self.reads.append((name, [message["id"] for message in body["payload"]]))
        return status, body

    def _send(self, stand_in, request, _):
        fate, sent, delivery = self.fate, request.json, None
        answer = {"refuse": stand_in.RATE_LIMIT, "break": (500, {})}.get(fate)
        if answer is None:
            answer = stand_in.answer(request)
            delivery = stand_in.deliveries[-1]
            delivery.at = self.clock.now
            if stand_in is self.chatwoot:
                answer[1]["created_at"] = int(self.clock.now)
        marker = sent.get("biz_opaque_callback_data") or sent["content_attributes"][chatwoot.MARKER]
        self.submissions.append((marker, fate, delivery))
        if parked := getattr(self._local, "parked", None):
            parked.stopped.put(True)
            if parked.resumed.get():
                raise Killed
        if fate == "drop":
            raise http.NoAnswer("the connection broke")
        return answer
