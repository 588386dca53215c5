"""What an event means for its conversation. Channels only translate; the rules are here."""

import logging

from msgspec.structs import replace

from handoff import wording
from handoff.channels.event import PHONE, Event
from handoff.channels.steering import Steer
from handoff.outputs import Contact, Decision
from handoff.rules import ownership
from handoff.rules.ownership import Lock, Moment, Person
from handoff.rules.view import View
from handoff.service import Service
from handoff.usecases import commands, echoes, handback, holds, inbox, links
from handoff.usecases.decisions import decide
from handoff.usecases.handback import Settled
from handoff.usecases.inbox import Delivered
from handoff.usecases.work import Rehearsed, Work
from handoff.waits import Waiting
from storage import conversations, marks, messages
from storage.records import Message

log = logging.getLogger("handoff")

LARGEST_SKEW = 300


def receive(service: Service, events: list[Event], how: Delivered) -> list[Decision]:
    """Each event commits alone, and all of them before any waits."""
    if how.dry_run or not how.takes_ticket:
        how = how._replace(wait=0)
    elif len(events) > 1:
        # A ticket is taken only once the rest of the batch is in.
        how = how._replace(wait=how.wait or 1e-9)
    results = [
        service.run(_apply, event, how) if event.name else _ignored(event) for event in events
    ]
    service.waits.wake(
        {r.conversation: r.revision for r in results if r.conversation and r.revision}
    )
    waiting = [result for result in results if isinstance(result, Waiting)]
    repeats = service.waits.wait(waiting, how.arrived) if waiting else set()

    decisions = []
    for event, result in zip(events, results, strict=True):
        if isinstance(result, Waiting):
            result = service.run(_finish, result, event, how, result.message in repeats)
        decisions.append(result)
    return decisions


def wake_superseded(service: Service) -> None:
    """End the waits of customers whose next message went to another process."""
    if names := service.waits.conversations():
        service.waits.wake(service.run(_revisions, names))


def _revisions(work: Work, names: list[str]) -> dict[str, int]:
    return conversations.revisions(work.tx, names)


def _ignored(event: Event) -> Decision:
    return Decision(False, "not_for_bot", event.ignored, False, author=event.author, contact=None)


def _finish(work: Work, waiting: Waiting, event: Event, how: Delivered, repeat: bool) -> Decision:
    if repeat:
        return _described(decide(work, holds.load(work, waiting.conversation), "duplicate"), event)
    return _described(inbox.after_wait(work, waiting, event, how), event)


def _described(decision: Decision, event: Event) -> Decision:
    decision.author = decision.author or event.author
    contact_id = event.contact_id
    decision.contact = Contact(
        int(contact_id) if contact_id and event.channel == "chatwoot" else contact_id,
        event.contact_name,
        event.phone,
    )
    if event.channel == "chatwoot":
        decision.inbox_id = event.inbox_id
    return decision


def _apply(work: Work, event: Event, how: Delivered) -> Decision | Waiting:
    result = apply(work, event, how)
    if isinstance(result, Decision):
        _described(result, event)
        if how.dry_run:
            result.dry_run = True
            raise Rehearsed(result)
    return result


def apply(work: Work, event: Event, how: Delivered) -> Decision | Waiting:
    assert event.name
    if event.kind == "status" and event.channel != "chatwoot":
        view = holds.load(work, event.name.key)
        if len(event.addresses) > 1 and any(
            holds.load(work, a.key).own.id for a in event.addresses
        ):
            view = links.identify(work, event.name, event)
    else:
        view = links.identify(work, event.name, event)
    marks.note_first(work.tx, f"events:{event.channel}")
    view = _with_label(work, view, event)
    name, when = view.own.name, event.moment(work.now)

    if event.kind == "message" and event.author == "customer":
        return inbox.hear(work, view, event, how)
    if event.kind == "message":
        return outgoing(work, view, event, how)
    if event.kind == "typing":
        renewals = [ownership.renew(c, work.now, work.settings) for c in view.holds]
        holds.commit(work, renewals, None)
    elif event.kind in ("resolved", "released") and when.earliest > work.now + LARGEST_SKEW:
        # It would outrank every reply until then.
        log.warning("Ignored a status change dated in the future. Check both machines' clocks.")
    elif event.kind == "resolved":
        _resolve(work, view, when.earliest)
    elif event.kind == "released":
        _release(work, view, when.earliest, when.earliest, event.channel, Settled())
    elif event.kind == "reaction" and not messages.seen(work.tx, event.key, None):
        # Evolution copies it into Chatwoot as a message, which is then a duplicate of this.
        work.tx.insert(replace(event.message(name, work.now), taken=1, answered_by="reaction"))
    elif event.kind == "status" and (intent := echoes.identified(work, view, event)):
        echoes.confirm(work, intent, event)
    return decide(work, holds.load(work, name), "not_for_bot")


def _with_label(work: Work, view: View, event: Event) -> View:
    hold_labels = work.settings.chatwoot_hold_labels
    if event.labels is None or not (hold_labels or view.own.label):
        return view
    found = next((label for label in hold_labels if label in event.labels), None)
    at = event.labels_at or work.now
    # A message's copy of the labels is a little newer than the message, which must not look late.
    by = min(event.moment(work.now).earliest, work.now) if event.kind == "message" else work.now
    change = ownership.label(view.own, found, at, by, view.bot_sending)
    holds.commit(work, [change], event.channel, found or view.own.label)
    return holds.load(work, view.own.name)


def outgoing(work: Work, view: View, event: Event, how: Delivered) -> Decision:
    """A message from the business's side: a person's, a bot's, a note, or our own come back."""
    tx, name = work.tx, view.own.name
    message = event.message(name, work.now)
    seen = messages.seen(tx, message.key, message.twin)
    if seen and how.dry_run:
        tx.update(seen, replace(seen, key=f"dry/{seen.id}", twin=None))
    elif seen and not _tells_more(work, view, message, seen):
        decision = decide(work, view, "duplicate")
        decision.author = seen.author.replace("echo", "bot")
        return decision

    author, intent = event.author, None
    if author in ("human", "bot"):
        intent = echoes.identified(work, view, event) or echoes.matched(work, view, event)
    if intent:
        echoes.confirm(work, intent, event)
    if intent or event.marker:
        author = "echo"
    elif (event.person == PHONE or author == "bot") and _is_auto_reply(work, event):
        author = "automation"
    # Only a person's words are needed again, for the hand-back.
    text = message.text if author == "human" else ""
    message = tx.insert(replace(message, author=author, text=text, attachments=None))

    when = Moment.exactly(work.now) if how.dry_run else event.moment(work.now)
    if event.steer and event.person:
        _steer(work, view, event.steer, event.person, when)
    elif author == "human" and event.person:
        reply(work, view, event.person, when)
        if not view.silenced and when.latest < view.own.released_at:
            handback.add_late_reply(work, view.own, message)
    elif author == "note" and event.person:
        at = min(when.earliest, work.now)
        renewals = [ownership.renew(c, at, work.settings) for c in view.holds]
        holds.commit(work, renewals, event.person.owner)
    elif author == "bot":
        # A burst that is still being gathered is not what this message answers.
        messages.answer_until(tx, view.own, "bot", when.latest, spare_waiting=True)
        marks.note_first(tx, inbox.answers_mark(event.channel))

    view = holds.load(work, name)
    acted = author == "human" or event.steer
    said = wording.state(view.holder, work.now) if acted else None
    decision = decide(work, view, (acted and view.silenced) or "not_for_bot", said)
    decision.author = (intent.actor if intent else "bot") if author == "echo" else author
    return decision


def _tells_more(work: Work, view: View, message: Message, twin: Message) -> bool:
    """Whether a person's message counts here, although another channel has reported it."""
    if message.author != "human" or message.key == twin.key:
        return False
    if twin.author == "human":  # perhaps under a name that nothing has linked to this one
        return holds.load(work, twin.conversation).own.customer != view.own.customer
    return twin.author == "bot"  # Evolution says that of an agent's reply in Chatwoot too


def _is_auto_reply(work: Work, event: Event) -> bool:
    texts = work.settings.auto_reply_texts
    return echoes.comparable(event.text) in map(echoes.comparable, texts)


def reply(work: Work, view: View, person: Person, when: Moment) -> None:
    if any(when.latest < c.released_at for c in (view.own, view.subject)):
        return
    change = ownership.reply(view.subject, person, when, work.now, view.bot_sending, work.settings)
    changes = holds.taken_over(view, change, when.latest, work, replied=True)
    holds.commit(work, changes, person.owner)
    messages.answer_until(work.tx, view.own, "human", when.earliest)


def _steer(work: Work, view: View, steer: Steer, person: Person, when: Moment) -> None:
    c = view.subject
    if not steer.take_over:
        _release(work, view, when.earliest, when.latest, person.owner, Settled(steer.text))
    elif when.latest >= c.released_at:
        typed = Lock(person, steer.text, steer.ttl, force=True)
        if command := ownership.unless_overtaken(c, typed, when):
            at = min(max(when.latest, c.acted_at if ownership.owned(c) else 0), work.now)
            commands.take(work, view, command, at, person.owner)


def _release(work: Work, view: View, at: float, latest: float, by: str, settled: Settled) -> None:
    """A release with its own time leaves alone whatever a person has done since."""
    older = view._replace(linked=[c for c in view.linked if c.acted_at <= latest])
    if view.own.acted_at <= latest:
        commands.give_back(work, older, at, by, None, settled)
    else:
        noted = replace(view.own, released_at=max(view.own.released_at, at))
        work.tx.update(view.own, noted)


def _resolve(work: Work, view: View, at: float) -> None:
    """Resolving a conversation ends its address's hold too, unless a person has acted since."""
    held = [ownership.resolve(c, at) for c in view.linked if c.mode != ownership.BOT]
    own = ownership.resolve(view.own, at)
    counts = at > max(view.own.acted_at, view.own.released_at)
    holds.commit(work, [own, *held] if counts else [own], "chatwoot")
    if counts and view.linked:
        conversations.note_release(work.tx, view.own, at)
