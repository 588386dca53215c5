"""What a store needs after it has lost commits: by a restore, or by a failover."""

from typing import NamedTuple

from handoff.rules.view import UNCERTAIN
from handoff.usecases import holds
from handoff.usecases.work import Work
from storage import fence as fencing


class Fenced(NamedTuple):
    epoch: int
    uncertain: int  # sends that were in flight
    unanswered: int  # messages that the bot will not be given


def fence(work: Work, issued: int = 0) -> Fenced:
    """No ticket or epoch from before this can send. Holds, leases and keys stay as they are."""
    tx = work.tx
    tx.lock_store()
    epoch = fencing.void_tickets(tx, issued)
    in_flight = fencing.in_flight(tx)
    for intent in in_flight:
        error = "The store was restored before its result was recorded."
        holds.settle(work, intent, UNCERTAIN, by="fence", error=error)
    return Fenced(epoch, len(in_flight), fencing.close_unanswered(tx))
