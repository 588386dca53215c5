"""Builds the answer that every decision shares."""

import math

from handoff import outputs, wording
from handoff.outputs import Decision
from handoff.rules.ownership import BOT
from handoff.rules.view import View
from handoff.usecases import handback
from handoff.usecases.work import Work
from storage.records import Conversation


def ttl(c: Conversation, now: float) -> int:
    """As Redis has it: -2 not held, -1 held with no expiry."""
    if c.mode == BOT:
        return -2
    return -1 if c.expires_at is None else max(math.ceil(c.expires_at - now - 1e-6), 0)


def decide(
    work: Work, view: View, refusal: str | None = None, message: str | None = None
) -> Decision:
    c, holder, now = view.own, view.holder, work.now
    free = holder.mode == BOT
    decision = Decision(
        refusal is None,
        refusal,
        message or wording.REFUSALS.get(refusal or "") or wording.state(holder, now),
        free and refusal is None,
        c.name,
        holder.mode,
        holder.owner,
        c.epoch,
        c.revision,
        ttl(holder, now),
        outputs.maybe_moment(holder.expires_at),
        [outputs.Intent.of(intent) for intent in view.unresolved],
        handback.shown(work, c) if free and c.handback_id else None,
    )
    if holder is not c:
        decision.held_as = holder.name
    return decision
