"""What a process holds: the settings, the store and the providers."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar, cast

from handoff.channels import receivers
from handoff.channels.chatwoot_api import Chatwoot
from handoff.channels.evolution import Evolution
from handoff.channels.sender import Sender
from handoff.channels.whatsapp import WhatsApp
from handoff.errors import Overloaded
from handoff.settings import Settings
from handoff.usecases.work import Rehearsed, Work
from handoff.waits import Waits
from storage import deadlines
from storage.transaction import Store, Transaction

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("handoff")

# Fewer than the server has threads, so that a slow provider cannot starve other calls.
MOST_SENDING = 200
SMALLEST_STEP = 2
LONGEST_GAP = 30  # after longer with no sweep, the machine may have been off


class Service:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.store = store
        self.waits = Waits()
        self.stopping = False
        self.chatwoot = Chatwoot(settings) if settings.chatwoot_token else None
        senders = [
            self.chatwoot,
            WhatsApp(settings) if settings.whatsapp_token else None,
            Evolution(settings) if settings.evolution_key else None,
        ]
        self.senders: dict[str, Sender] = {sender.via: sender for sender in senders if sender}
        self.receivers = receivers.configured(settings, self.chatwoot)
        self._sending = threading.BoundedSemaphore(MOST_SENDING)

    def run(
        self, use_case: Callable[Concatenate[Work, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a use case as one transaction."""

        def transaction(tx: Transaction) -> T:
            _follow_clock(tx)
            return use_case(Work(tx, self.settings), *args, **kwargs)

        try:
            return self.store.run(transaction)
        except Rehearsed as rehearsed:
            return cast(T, rehearsed.result)

    @contextmanager
    def sending(self) -> Iterator[None]:
        if not self._sending.acquire(blocking=False):
            raise Overloaded(f"{MOST_SENDING} sends are under way. Nothing was sent; try again.")
        try:
            yield
        finally:
            self._sending.release()

    def stop(self) -> None:
        self.stopping = True
        self.waits.close()


def _follow_clock(tx: Transaction) -> None:
    """Setting the clock forward must not end every lease. The sweep's last beat gives it away."""
    elapsed = tx.steady - tx.header.swept_steady
    step = tx.now - tx.header.swept_at - elapsed
    if abs(step) > SMALLEST_STEP and 0 <= elapsed < LONGEST_GAP and tx.header.swept_at:
        deadlines.shift(tx, step)
        log.warning("The clock was set by %+.0f s. Deadlines move with it.", step)
