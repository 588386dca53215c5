"""Holds a call until the customer has been quiet, or has written again."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

# Fewer than the server has threads, so that waiting calls cannot starve the others.
MOST_WAITING = 250


class Waiting(NamedTuple):
    """A message whose ticket is to be taken once the customer has been quiet."""

    conversation: str
    revision: int
    message: str  # the same in every channel that reports it
    seconds: float


class Waits:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, tuple[Waiting, threading.Event]] = {}
        self._closed = False

    def wait(self, waits: Sequence[Waiting], arrived: float) -> set[str]:
        """Returns the messages that another call here is already waiting on.

        The customer has been quiet since the call `arrived`, however long it took to record.
        """
        mine: list[tuple[Waiting, threading.Event]] = []
        with self._lock:
            repeats = {wait.message for wait in waits} & self._waiting.keys()
            for wait in waits:
                room = len(self._waiting) < MOST_WAITING and not self._closed
                if room and wait.message not in self._waiting:
                    mine.append((wait, threading.Event()))
                    self._waiting[wait.message] = mine[-1]
        self.wake({wait.conversation: wait.revision for wait in waits})
        try:
            for wait, woken in mine:
                woken.wait(arrived + wait.seconds - time.monotonic())
        finally:
            with self._lock:
                for wait, _ in mine:
                    del self._waiting[wait.message]
        return repeats

    def wake(self, revisions: dict[str, int]) -> None:
        for wait, woken in list(self._waiting.values()):
            if revisions.get(wait.conversation, 0) > wait.revision:
                woken.set()

    def conversations(self) -> list[str]:
        return list({wait.conversation for wait, _ in list(self._waiting.values())})

    def close(self) -> None:
        """For shutdown: every call answers now. Takes no lock, as a signal handler calls it."""
        self._closed = True
        for _, woken in list(self._waiting.values()):
            woken.set()
