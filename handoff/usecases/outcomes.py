"""Records what became of a send: from the provider's answer, or from `/v1/complete`."""

from msgspec.structs import replace

from handoff import inputs, outputs
from handoff.channels.sender import Outcome
from handoff.errors import BadInput, Forbidden, NotFound, quoted
from handoff.outputs import Decision
from handoff.rules.view import FAILED, SENDING, SENT, UNCERTAIN, View
from handoff.tickets import Ticket, part_id
from handoff.usecases import access, echoes, holds, inbox, links
from handoff.usecases.access import Caller
from handoff.usecases.decisions import decide
from handoff.usecases.work import Work
from storage import intents, marks, messages
from storage.records import Conversation, Intent


def gate_seen(work: Work, c: Conversation, ticket: Ticket) -> None:
    """This workflow reports its answers, so a ticket alone no longer answers anything."""
    if ticket.via:  # a follow-up says nothing of how the channel's bot answers
        marks.note_first(work.tx, inbox.answers_mark(ticket.via))
    if ticket.answers and ticket.rows:
        messages.reopen(work.tx, c, "ticket", ticket.rows)


def record(work: Work, claimed: Intent, outcome: Outcome) -> Decision:
    c = holds.stored(work, claimed.conversation).own
    # An echo, a status or the end of its lease may have got here first.
    intent = intents.get(work.tx, claimed.conversation, claimed.intent_id)
    if intent is None:  # a restore has removed it
        intent = work.tx.insert(replace(claimed, state=UNCERTAIN))
        work.tx.count(f"intents:{UNCERTAIN}")
    intent = holds.settle(
        work,
        intent,
        outcome.state,
        by=claimed.via,
        provider_message_id=outcome.provider_message_id,
        error=outcome.error,
        retryable=outcome.state == FAILED,
    )
    echoes.recognise_late(work, c.chatwoot, intent)
    if outcome.same_customer:
        links.join(work, outcome.same_customer)
    refusal = {SENT: None, FAILED: "send_failed", UNCERTAIN: "send_uncertain"}[intent.state]
    view = holds.load(work, claimed.conversation)
    return _showing(work, view, intent, refusal, intent.error or "The provider accepted it.")


def complete(work: Work, caller: Caller, given: inputs.Complete) -> Decision:
    ticket = work.ticket(given)
    view = holds.load(work, ticket.conversation if ticket else work.name(given).key)
    base = given.intent_id or (ticket.intent_id if ticket else None)
    if base is None:
        raise BadInput(
            "`intent_id` is missing. Give a `ticket`, or `conversation` and `intent_id`."
        )
    intent_id = part_id(base, given.part)
    if ticket and ticket.dry_run:
        decision = decide(work, view, message="Dry run: nothing was recorded.")
        decision.dry_run = True
        return decision

    intent = intents.get(work.tx, view.own.name, intent_id) or intents.named(
        work.tx, view.own, intent_id
    )
    if intent is None and given.outcome != "skipped":
        raise NotFound(
            f"`intent_id` {quoted(intent_id)} was never claimed here. Call /v1/claim first."
        )
    _check_may_settle(caller, intent)
    if intent and intent.state == SENDING and intent.via:
        return _showing(work, view, intent, "busy", "Handoff is still sending it.")

    skipped = given.outcome == "skipped"
    state = FAILED if skipped else given.outcome
    if intent and (intent.state == SENDING or not skipped):
        intent = holds.settle(
            work,
            intent,
            state,
            by=caller.name,
            provider_message_id=given.provider_message_id,
            error=None if state == SENT else f"{caller.name} reported it as {given.outcome}.",
            announce=intent.state == SENDING and not skipped,
        )
        echoes.recognise_late(work, view.own.chatwoot, intent)
        view = holds.load(work, view.own.name)
    if intent and intent.state != state:
        return _showing(work, view, intent, "already_answered", f"It is {intent.state} already.")
    if skipped:
        _skip(work, view.own, ticket, intent_id, caller)
    return _showing(work, view, intent, None, f"Recorded as {given.outcome}.")


def _check_may_settle(caller: Caller, intent: Intent | None) -> None:
    if caller.role == access.BOT and intent and intent.owner:
        raise Forbidden("A key with the role bot cannot settle a person's send.")
    # An agent may say what became of an uncertain send, but not end one that is in flight.
    if caller.role == access.AGENT and not (
        intent and (intent.owner == caller.name or intent.state != SENDING)
    ):
        raise Forbidden("A key with the role agent settles its own sends, and uncertain ones.")


def _skip(
    work: Work, c: Conversation, ticket: Ticket | None, intent_id: str, caller: Caller
) -> None:
    if ticket:
        gate_seen(work, c, ticket)
    if ticket is None:
        messages.answer_until(work.tx, c, "skipped", work.now, spare_waiting=True)
    elif ticket.rows or ticket.revision == c.revision:
        messages.answer(work.tx, c, "skipped", ticket.rows)
    holds.record(work, c, "skipped", caller.name, None, intent_id)


def _showing(
    work: Work, view: View, intent: Intent | None, refusal: str | None, message: str
) -> Decision:
    decision = decide(work, view, refusal, message)
    decision.intent = outputs.Intent.of(intent) if intent else None
    return decision
