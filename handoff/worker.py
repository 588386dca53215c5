"""A gunicorn worker with a thread for each connection, which slow callers cannot starve.

Sends and waits block, which rules out the sync worker. The threaded one has no deadline on a
read and lingers over each close in its main loop, so ten careless callers can stall it.
"""

import ctypes
import errno
import logging
import os
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import FrameType
from typing import Any

import msgspec
from gunicorn.http import errors, wsgi
from gunicorn.http.body import ChunkedReader
from gunicorn.http.message import Request
from gunicorn.http.unreader import SocketUnreader
from gunicorn.workers import base

from handoff.connection import ROOM, SMALL, Connection, held
from handoff.errors import Overloaded
from handoff.outputs import Error, Failed

log = logging.getLogger("handoff")

# Room for every waiting call and every send, with their outbound sockets, in 1,024 open files.
MOST_CONNECTIONS = 640
# Seconds that a caller may keep us waiting when others need its place, or its memory.
PATIENCE_FOR_PLACE = 0.25
PATIENCE_FOR_MEMORY = 5
# Threads that run side by side fight over the GIL, so each gets this long to work alone.
TURN = 0.004
M_MMAP_THRESHOLD = -3


class Worker(base.Worker):
    wsgi: Any

    def handle_quit(self, sig: int, frame: FrameType | None) -> None:
        """Ctrl-C too lets sends in flight finish."""
        self.handle_exit(sig, frame)

    @classmethod
    def check_config(cls, cfg: Any, log: object) -> None:
        if cfg.is_ssl:
            raise RuntimeError("Handoff speaks plain HTTP. Put a proxy in front of it for TLS.")

    def run(self) -> None:
        # glibc keeps freed buffers for the thread that had them, which tripled the peak.
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 256 << 10)
        self._connections: set[Connection] = set()
        with ThreadPoolExecutor(MOST_CONNECTIONS) as self._threads:
            try:
                while self.alive and self.ppid == os.getppid():
                    self._patrol(self.cfg.keepalive)
                    self._accept_until(time.monotonic() + 1)
            finally:
                self._finish()

    def _accept_until(self, deadline: float) -> None:
        while self.alive and time.monotonic() < deadline:
            for ready in select.select(self.wait_fds, [], [], 1)[0]:
                if ready == self.PIPE[0]:  # a signal came
                    os.read(ready, 512)
                elif len(self._connections) >= MOST_CONNECTIONS:
                    self._make_room()
                else:
                    turn = threading.Event()
                    if accepted := self._accept(ready, turn):
                        self._threads.submit(self._take_turn, ready, accepted, turn)
                        turn.wait(TURN)

    def _accept(self, listener: Any, turn: threading.Event) -> tuple[Connection, Any] | None:
        try:
            sock, peer = listener.accept()
        except OSError as error:  # mostly, nobody is there or another worker was first
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._make_room()
            return None
        connection = Connection(sock, self._connections, turn.set)
        self._connections.add(connection)
        return connection, peer

    def _take_turn(self, listener: Any, accepted: Any, turn: threading.Event) -> None:
        """Waking a thread costs as much as a check, so this one also serves who has queued."""
        until, address = time.monotonic() + TURN / 2, listener.getsockname()
        while accepted:
            connection, peer = accepted
            self._converse(connection, peer, address)
            still_mine = self.alive and not turn.is_set() and time.monotonic() < until
            accepted = still_mine and self._accept(listener, turn)
        turn.set()

    def _make_room(self) -> None:
        slowest = sorted(self._connections, key=Connection.waited)[-32:]
        for connection in slowest:
            if connection.waited() > PATIENCE_FOR_PLACE:
                connection.hang_up()
        time.sleep(0.005)

    def _patrol(self, patience: float) -> None:
        self.notify()
        short = held(self._connections) > ROOM / 2
        for connection in list(self._connections):
            waited, hoards = connection.waited(), short and connection.received > SMALL
            if waited > patience or (hoards and waited > PATIENCE_FOR_MEMORY):
                connection.hang_up()

    def _finish(self) -> None:
        """The master kills a worker that is not done within the graceful timeout."""
        self.alive = False
        for listener in self.sockets:
            listener.close()
        self.cfg.worker_int(self)
        while self._connections:
            self._patrol(PATIENCE_FOR_PLACE)
            time.sleep(0.02)

    def _converse(self, connection: Any, peer: Any, address: Any) -> None:
        try:
            with suppress(OSError):  # the caller has gone, or we hung up
                if self._answer_all(connection, peer, address):
                    connection.discard_the_rest()
        except Exception:
            log.exception("Could not answer a request")
        finally:
            connection.close()

    def _answer_all(self, connection: Any, peer: Any, address: Any) -> bool:
        """True if the last request was not read to its end."""
        source = SocketUnreader(connection)
        while True:
            try:
                request: Any = Request(self.cfg, source, peer)
                connection.renew_patience()
                response, environ = wsgi.create(request, connection, peer, address, self.cfg)
            except (errors.ParseException, Overloaded) as error:
                connection.send(_refusal(error))
                return True
            environ["wsgi.multithread"] = True
            with closing(self.wsgi(environ, response.start_response)) as pieces:
                reader = request.body.reader
                unread = reader.parser if isinstance(reader, ChunkedReader) else reader.length
                if unread or not self.alive:
                    response.force_close()
                for piece in pieces:
                    response.write(piece)
            response.close()
            connection.renew_patience()
            connection.flush()
            if response.should_close():
                return bool(unread)
            connection.received = 0


def _refusal(error: Exception) -> bytes:
    """gunicorn's own is HTML, and it logs the line at fault, which can hold a key."""
    status, code = "400 Bad Request", "bad_input"
    message = f"This is not valid HTTP ({type(error).__name__})."
    if isinstance(error, errors.LimitRequestLine | errors.LimitRequestHeaders | Overloaded):
        status, code = "413 Content Too Large", "too_large"
        message = "The URL or the headers are too long. Put long values in the body of a POST."
    body = msgspec.json.encode(Failed(error=Error(code, message)))
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\nConnection: close\r\n\r\n".encode() + body
