"""A caller's socket, which keeps count of the time and the memory that its request costs."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from handoff.errors import Overloaded

SMALL = 64 << 10  # a request up to this size is never short of memory
ROOM = 64 << 20  # what all larger requests may hold between them


class Connection:
    """Has the methods of a socket that gunicorn's parser and response use."""

    def __init__(
        self, sock: socket.socket, everyone: set["Connection"], before_waiting: Callable[[], None]
    ) -> None:
        sock.setblocking(True)
        self._sock, self._everyone, self._before_waiting = sock, everyone, before_waiting
        self._closing = threading.Lock()
        self._unsent: list[bytes] = []
        self._waited = 0.0
        self._waiting_since: float | None = None
        self.received = 0

    def recv(self, size: int) -> bytes:
        try:
            data = self._sock.recv(size, socket.MSG_DONTWAIT)
        except BlockingIOError:
            data = self._wait(self._sock.recv, size)
        if not data:
            # gunicorn would pass off half a body as the whole, and `3:42` could become `3:4`.
            raise ConnectionAbortedError
        self.received += len(data)
        if self.received > SMALL and held(self._everyone) > ROOM:
            raise Overloaded("Too many large bodies came at once. Nothing was changed; try again.")
        return data

    def sendall(self, data: bytes) -> None:
        """Head and body leave together, on `flush`."""
        self._unsent.append(data)

    def send(self, data: bytes) -> None:
        self._unsent.append(data)
        self.flush()

    def flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        with suppress(BlockingIOError):
            data = data[self._sock.send(data, socket.MSG_DONTWAIT) :]
        if data:
            self._wait(self._sock.sendall, data)

    def _wait(self, call: Callable[[Any], Any], argument: object) -> Any:
        self._before_waiting()
        # Waits add up, so a caller gains nothing by sending a byte now and then.
        self._waiting_since = since = time.monotonic() - self._waited
        try:
            return call(argument)
        finally:
            self._waiting_since, self._waited = None, time.monotonic() - since

    def waited(self) -> float:
        """How long the caller has kept us waiting; zero while the work is ours."""
        since = self._waiting_since
        return 0 if since is None else time.monotonic() - since

    def renew_patience(self) -> None:
        self._waited = 0

    def discard_the_rest(self) -> None:
        """Closing with input unread resets the connection, and the caller can miss the answer."""
        self.received = 0
        self._sock.shutdown(socket.SHUT_WR)
        left = ROOM
        while left > 0 and (data := self._wait(self._sock.recv, SMALL)):
            left -= len(data)

    def hang_up(self) -> None:
        """From another thread: ends the wait, and the connection's own thread then closes it."""
        with self._closing, suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._closing:  # or `hang_up` could hit the next socket to get this number
            self._sock.close()
        self._everyone.discard(self)


def held(connections: set[Connection]) -> int:
    """The bytes that large requests hold."""
    return sum(each.received for each in list(connections) if each.received > SMALL)
