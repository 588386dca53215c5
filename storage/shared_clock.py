"""A monotonic clock that replicas on different hosts agree on, to notice a clock that is set.

It is the database's clock less every step so far, which the header sums up. Each process also
carries it forward by its own monotonic clock, and so notices the next step.
"""

from storage.records import Header
from storage.transaction import Clock

SLACK = 1  # seconds by which two clocks may disagree without either having been set


class SharedClock:
    def __init__(self, local: Clock) -> None:
        self.local = local
        self._lead: tuple[float, float] | None = None  # over the local clock: least and most

    def read(self, now: float, header: Header, asked_at: float) -> float:
        """The database's clock said `now` at some moment since the local one said `asked_at`."""
        answered_at = self.local()
        shared = now - header.swept_at + header.swept_steady
        if lead := self._lead:
            earliest, latest = asked_at + lead[0], answered_at + lead[1]
            own = min(max(shared, earliest), latest)
            # A reading from before another replica's sweep means that this host stood still.
            if abs(own - shared) > SLACK and latest >= header.swept_steady - SLACK / 2:
                return max(own, header.swept_steady)
        self._lead = shared - answered_at, shared - asked_at
        return shared
