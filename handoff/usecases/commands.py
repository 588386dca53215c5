"""Check, lock, request, release and authorize."""

import secrets

from handoff import inputs
from handoff.outputs import Decision
from handoff.rules import gate, ownership
from handoff.rules.ownership import Lock, Person
from handoff.rules.view import View
from handoff.tickets import Ticket
from handoff.usecases import access, handback, holds
from handoff.usecases.access import Caller
from handoff.usecases.decisions import decide
from handoff.usecases.handback import Settled
from handoff.usecases.work import Rehearsed, Work
from storage import conversations


def check(work: Work, caller: Caller, given: inputs.Check) -> Decision:
    if ticket := work.ticket(given):
        view = holds.load(work, ticket.conversation)
        decision = decide(work, view, gate.bot_refusal(view, ticket))
    else:
        name = work.name(given)
        view = holds.load(work, name.key)
        decision = decide(work, view, view.silenced)
        intent_id = "i_" + secrets.token_hex(12)
        c = view.own
        ticket = Ticket(c.name, c.epoch, c.revision, intent_id, work.now, recipient=name.given)
    if decision.ok:
        decision.ticket = given.ticket or work.seal(ticket)
    return decision


def status(work: Work, given: inputs.Named) -> Decision:
    view = holds.load(work, work.name(given).key)
    return decide(work, view, view.silenced)


def lock(work: Work, caller: Caller, given: inputs.Lock) -> Decision:
    person = Person(caller.own_name("owner", given.owner) or "human")
    by = caller.by(given.requested_by)
    view = holds.load(work, work.name(given).key)
    if given.epoch not in (None, view.own.epoch):
        return decide(work, view, "stale_epoch")
    command = Lock(person, given.reason, given.ttl, given.on_expiry, given.force)
    refusal = take(work, view, command, work.now, by)
    return decide(work, holds.load(work, view.own.name), refusal)


def take(work: Work, view: View, command: Lock, at: float, by: str) -> str | None:
    change = ownership.lock(view.subject, command, at, view.bot_sending, work.settings)
    holds.commit(work, holds.taken_over(view, change, at, work, replied=False), by, command.reason)
    return change.refusal


def request(work: Work, caller: Caller, given: inputs.Request) -> Decision:
    ticket = work.ticket(given)
    name = ticket.conversation if ticket else work.name(given).key
    return request_with(work, ticket, name, given.reason, given.ttl, caller.by(given.requested_by))


def request_with(
    work: Work, ticket: Ticket | None, name: str, reason: str | None, ttl: int | None, by: str
) -> Decision:
    refusal = ask(work, holds.load(work, name), ticket, reason, ttl, by)
    decision = decide(work, holds.load(work, name), refusal)
    if ticket and ticket.dry_run:
        decision.dry_run = True
        raise Rehearsed(decision)
    return decision


def ask(
    work: Work, view: View, ticket: Ticket | None, reason: str | None, ttl: int | None, by: str
) -> str | None:
    free = not view.silenced
    if ticket and free and ticket.epoch != view.own.epoch:
        return "stale_epoch"  # a person has dealt with the customer since that job began
    parting = ticket.intent_id if ticket and free else None
    # Whoever holds the address is the one to alert. One conversation's hold is not enough: it
    # leaves the bot free in the address's others.
    c = view.holder if view.holder.kind == "address" else view.own
    change = ownership.request(c, reason, ttl, parting, work.now, work.settings)
    holds.commit(work, [change], by, reason)
    return None


def release(work: Work, caller: Caller, given: inputs.Release) -> Decision:
    by = caller.by(given.requested_by)
    view = holds.load(work, work.name(given).key)
    if given.epoch not in (None, view.own.epoch):
        return decide(work, view, "stale_epoch")
    settled = Settled(given.summary, given.task_state)
    return decide(work, give_back(work, view, work.now, by, given.reason, settled))


def give_back(
    work: Work, view: View, at: float, by: str, reason: str | None, settled: Settled
) -> View:
    """A release ends the holds of the linked names too."""
    changes = [ownership.release(c, at) for c in (view.own, *view.linked)]
    holds.commit(work, changes, by, reason)
    if view.own.kind == "address":
        conversations.note_release(work.tx, view.own, at)
    if settled != Settled():
        handback.amend(work, holds.load(work, view.own.name).own, settled)
    return holds.load(work, view.own.name)


def authorize(work: Work, caller: Caller, given: inputs.Authorize) -> Decision:
    owner = caller.speaker(given.actor, given.owner)
    view = holds.load(work, work.name(given).key)
    refusal = gate.person_refusal(view, owner) if owner else view.silenced
    if refusal is None and not access.granted(work, owner, given.action):
        refusal = "not_permitted"
    return decide(work, view, refusal)
