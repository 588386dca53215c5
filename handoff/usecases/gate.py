"""The send gate. `send` and `claim` share one claim path. No transaction spans a call or a wait."""

import hashlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from handoff import inputs, outputs
from handoff.channels import http
from handoff.channels.event import Event
from handoff.channels.sender import Content, Sender, preview
from handoff.errors import BadInput
from handoff.outputs import Decision, to_json
from handoff.rules import gate, ownership
from handoff.rules.ownership import Moment, Person
from handoff.rules.view import FAILED, SENDING, SENT, View
from handoff.service import Service
from handoff.tickets import Ticket, part_id
from handoff.usecases import access, commands, events, holds, inbox, outcomes, routes
from handoff.usecases.access import Caller
from handoff.usecases.decisions import decide
from handoff.usecases.work import Rehearsed, Work
from storage import intents, messages
from storage.records import Intent

ORDER_PATIENCE = 2
LOOP_REASON = "The bot has replied too often here. It may be talking to another bot."


class Attempt(NamedTuple):
    """One message of a proposal, on its way to a claim."""

    caller: Caller
    given: inputs.Proposal
    contents: list[Content]
    bubble: int
    latest: list[Event] | None = None  # Chatwoot's latest messages, once they have been read
    patient: bool = True
    keeps_order: bool = True


class Claimed(NamedTuple):
    decision: Decision
    intent: Intent
    sender: Sender | None
    call: http.Call | None


class ReadFirst(NamedTuple):
    chatwoot: str
    may_be_gone: bool


class Busy(NamedTuple):
    in_flight: bool


def claim(service: Service, caller: Caller, given: inputs.Proposal) -> Decision:
    def permission(attempt: Attempt) -> Decision:
        result, _ = _claim(service, attempt)
        return result.decision if isinstance(result, Claimed) else result

    if isinstance(given.text, list) and len(given.text) > 1:
        raise BadInput("`text` must be one message here. Claim each bubble with its own `part`.")
    return _propose(service, caller, given, permission)


def send(service: Service, caller: Caller, given: inputs.Send) -> Decision:
    def deliver(attempt: Attempt) -> Decision:
        result, started = _claim(service, attempt)
        if not isinstance(result, Claimed):
            return result
        assert result.sender and result.call
        # From before the claim, so that a process that was frozen since then sends nothing.
        outcome = result.sender.send(result.call, started + service.settings.send_timeout)
        return service.run(outcomes.record, result.intent, outcome)

    return _propose(service, caller, given, deliver)


def _propose(
    service: Service, caller: Caller, given: inputs.Proposal, one: Callable[[Attempt], Decision]
) -> Decision:
    contents = _contents(given)
    if given.request_human:
        # Its own transaction: the handoff stands whatever becomes of the message.
        asked = service.run(_request_human, caller, given)
        if not contents:
            return asked
    shown = []
    with service.sending():
        for index in range(len(contents)):
            decision = one(Attempt(caller, given, contents, index))
            shown += [decision.intent] if decision.intent else []
            if not decision.ok:
                break
    if isinstance(given.text, list):
        decision.intents = shown
    return decision


def _contents(given: inputs.Proposal) -> list[Content]:
    texts = [given.text] if isinstance(given.text, str) else given.text or []
    if texts and given.payload:
        raise BadInput("Give `text` or `payload`, not both.")
    contents: list[Content] = [given.payload] if given.payload else [*texts]
    if not contents and not given.request_human:
        raise BadInput("`text` is missing or empty. Give `text` or `payload`.")
    return contents


def _ticket(work: Work, given: inputs.Proposal) -> Ticket:
    """A proposal that spells out its conversation, epoch and intent is a ticket all the same."""
    if ticket := work.ticket(given):
        for field in ("epoch", "revision"):
            if getattr(given, field) not in (None, getattr(ticket, field)):
                raise BadInput(f"`{field}` disagrees with `ticket`. Leave `{field}` out.")
        return ticket
    name = work.name(given)
    if given.epoch is None or given.intent_id is None:
        missing = "epoch" if given.epoch is None else "intent_id"
        raise BadInput(
            f"`{missing}` is missing. Give a `ticket`, or `conversation`, `epoch` and `intent_id`."
        )
    return Ticket(
        name.key, given.epoch, given.revision, given.intent_id, work.now, recipient=name.given
    )


def _request_human(work: Work, caller: Caller, given: inputs.Proposal) -> Decision:
    if caller.speaker(given.actor, given.owner):
        raise BadInput("`request_human` is for the bot. Leave it out when `actor` is human.")
    ticket = _ticket(work, given)
    reason = given.request_human if isinstance(given.request_human, str) else None
    return commands.request_with(work, ticket, ticket.conversation, reason, None, caller.name)


def _claim(service: Service, attempt: Attempt) -> tuple[Claimed | Decision, float]:
    """Also returns when the transaction that decided it began, by the monotonic clock."""
    patience = time.monotonic() + service.settings.send_timeout
    pause, order_until = 0.005, time.monotonic() + ORDER_PATIENCE
    while True:
        started = time.monotonic()
        attempt = attempt._replace(patient=started < patience, keeps_order=started < order_until)
        step = service.run(_try, service, attempt)
        if isinstance(step, ReadFirst):
            assert service.chatwoot
            latest = service.chatwoot.latest_messages(step.chatwoot, step.may_be_gone)
            attempt = attempt._replace(latest=latest)
        elif isinstance(step, Busy):
            time.sleep(pause := min(pause * 2, 0.2))
            attempt = attempt._replace(latest=None)
            order_until = started + ORDER_PATIENCE if step.in_flight else order_until
        else:
            return step, started


def _try(work: Work, service: Service, attempt: Attempt) -> Claimed | Decision | ReadFirst | Busy:
    tx, given = work.tx, attempt.given
    owner = attempt.caller.speaker(given.actor, given.owner)
    ticket = _ticket(work, given)
    first_id = given.intent_id or ticket.intent_id
    part, content = given.part + attempt.bubble, attempt.contents[attempt.bubble]
    intent_id = part_id(first_id, part)
    view = holds.load(work, ticket.conversation)
    if attempt.latest:
        view = _catch_up(work, view, attempt.latest, ticket)
    c = view.own

    sender = call = None
    if isinstance(given, inputs.Send):
        sender, route = routes.choose(service.senders, view, ticket, given.via)
        # Every bubble is checked before the first one leaves.
        call = [sender.call(route, each, intent_id) for each in attempt.contents][attempt.bubble]
    if not owner:
        outcomes.gate_seen(work, c, ticket)

    earlier = intents.get(tx, c.name, intent_id) if not ticket.dry_run else None
    first = intents.get(tx, c.name, first_id) if part > 1 else None
    begun = first is not None and first.state != FAILED
    parting = not owner and gate.is_parting(view, ticket, intent_id)
    fingerprint = _fingerprint(owner, content)
    refusal = gate.repeat(earlier, fingerprint) or _refusal(
        work, view, ticket, owner, given.action, parting, begun
    )

    if ticket.dry_run:
        raise Rehearsed(_rehearsal(work, view, refusal, sender, attempt.contents))
    # A repeat of a send that is still in flight waits for that send's result.
    repeats_in_flight = refusal == "duplicate" and sender and earlier and earlier.state == SENDING
    # n8n posts its items at once, so a part can get here before the one that it follows.
    early = (
        part > 1
        and attempt.keeps_order
        and not intents.get(tx, c.name, part_id(first_id, part - 1))
    )
    if attempt.patient and (repeats_in_flight or ((view.in_flight or early) and not refusal)):
        return Busy(bool(view.in_flight))
    if view.in_flight and not refusal:
        refusal = "busy"

    if not (refusal or owner):
        chatwoot = c.name if c.kind == "chatwoot" else c.chatwoot
        if chatwoot and attempt.latest is None and service.chatwoot and service.chatwoot.may_read:
            return ReadFirst(chatwoot, may_be_gone=chatwoot != c.name)
        if parting:
            view = view._replace(own=tx.update(c, replace(c, parted=intent_id)))
        elif not (begun or earlier):
            view = _count_turn(work, view)
            refusal = view.silenced

    if refusal:
        return _refuse(work, view, attempt, refusal, intent_id, earlier)
    intent = Intent(
        conversation=c.name,
        intent_id=intent_id,
        owner_epoch=c.epoch,
        actor="human" if owner else "bot",
        owner=owner,
        state=SENDING,
        text=preview(content),
        fingerprint=fingerprint,
        input_ids="[]",
        via=sender.via if sender else None,
        claimed_at=work.now,
        lease_until=work.now + work.settings.send_lease,
    )
    if not (owner or begun):
        ids = given.input_ids or []
        covered = messages.answer(tx, c, f"intent:{intent_id}", ticket.rows, ids)
        intent = replace(intent, input_ids=to_json(ids or covered))
    intent = _store(work, view, intent, earlier, attempt.caller)
    if owner:
        events.reply(
            work, holds.load(work, view.holder.name), Person(owner), Moment.exactly(work.now)
        )
        view = holds.load(work, c.name)
    else:
        view = view._replace(unresolved=[intent, *view.unresolved])
    decision = decide(work, view, message="Send it now, then call /v1/complete.")
    decision.intent = outputs.Intent.of(intent)
    return Claimed(decision, intent, sender, call)


def _refusal(
    work: Work,
    view: View,
    ticket: Ticket,
    owner: str | None,
    action: str | None,
    parting: bool,
    begun: bool,
) -> str | None:
    if owner:
        stale = "stale_epoch" if ticket.epoch != view.own.epoch else None
        refusal = gate.person_refusal(view, owner) or stale
    else:
        refusal = gate.bot_refusal(view, ticket, parting=parting, begun=begun)
    # A parting message may speak, but the bot no longer owns the conversation to act in it.
    if not refusal and action and (parting or not access.granted(work, owner, action)):
        return "not_permitted"
    return refusal


def _catch_up(work: Work, view: View, latest: list[Event], ticket: Ticket) -> View:
    """Apply the replies whose webhook was lost, or is still in Chatwoot's queue."""
    unresolved = {intent.intent_id for intent in view.unresolved}
    for event in latest:
        when = event.moment(work.now)
        # An old reply matters only to a ticket that is older still.
        matters = when.latest >= ticket.at or not ownership.lapsed(
            when.earliest, work.now, work.settings
        )
        new = (event.author == "human" and matters) or event.marker in unresolved
        if new and not messages.seen(work.tx, event.key, None):
            assert event.name
            events.outgoing(work, holds.stored(work, event.name.key), event, inbox.Delivered())
            view = holds.load(work, ticket.conversation)
    return view


def _count_turn(work: Work, view: View) -> View:
    c = gate.counted(view.own, work.now)
    if c.turns <= work.settings.max_replies:
        return view._replace(own=holds.save(work, view.own, c))
    commands.ask(work, view, None, LOOP_REASON, None, "handoff")
    return holds.load(work, c.name)


def _store(
    work: Work, view: View, intent: Intent, earlier: Intent | None, caller: Caller
) -> Intent:
    tx, c = work.tx, view.own if view.own.id else holds.stored(work, view.own.name).own
    if earlier:
        intent = tx.update(earlier, replace(intent, retryable=1, id=earlier.id))
        tx.count(f"intents:{FAILED}", -1)
    else:
        intent = tx.insert(intent)
    tx.count(f"intents:{SENDING}")
    holds.record(
        work, c, "claimed", intent.owner or caller.name, None, intent.intent_id, intent.text
    )
    return intent


def _refuse(
    work: Work, view: View, attempt: Attempt, refusal: str, intent_id: str, earlier: Intent | None
) -> Decision:
    text = preview(attempt.contents[attempt.bubble])
    holds.record(work, view.own, "refused", attempt.caller.name, refusal, intent_id, text)
    work.tx.count(f"refused:{refusal}", daily=True)
    decision = decide(work, view, refusal)
    decision.intent = outputs.Intent.of(earlier) if earlier else None
    if refusal == "duplicate" and earlier:
        decision.message = f"Nothing was sent this time. The first attempt is {earlier.state}."
        decision.ok = isinstance(attempt.given, inputs.Send) and earlier.state == SENT
    return decision


def _rehearsal(
    work: Work, view: View, refusal: str | None, sender: Sender | None, contents: list[Content]
) -> Decision:
    how = f"be sent through {sender.via}" if sender else "be claimed"
    would = None if refusal else f"Dry run: {len(contents)} message(s) would {how}. Nothing was."
    decision = decide(work, view, refusal or "dry_run", would)
    decision.dry_run, decision.intent = True, None
    return decision


def _fingerprint(owner: str | None, content: Any) -> str:
    return hashlib.sha256(msgspec.json.encode([owner, content], order="sorted")).hexdigest()[:32]
