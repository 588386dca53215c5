"""What the console's pages show. Every list is cut at a fixed length, whatever the store holds."""

from typing import NamedTuple

from handoff import inputs
from handoff.rules.ownership import BOT, HUMAN, PENDING
from handoff.rules.view import View
from handoff.usecases import access, holds, metrics, search
from handoff.usecases.work import Work
from storage import conversations, intents, listing, messages, overview
from storage.records import Alert, Conversation, Entry, Handback, Intent, Message

SHOWN = 8  # rows in a section of the queue
COUNTED = 50
PAGE = 100
TIMELINE = 100
SOON = 300
DAYS = 14


class Row(NamedTuple):
    own: Conversation
    holder: Conversation
    unanswered: str | None  # the customer's last message, if nobody has replied to it
    intent: Intent | None = None


class Section(NamedTuple):
    rows: list[Row]
    total: int
    more: bool  # counting stopped at `total`
    cursor: int | None = None


class Queue(NamedTuple):
    sections: dict[str, Section]
    days: list[metrics.Day]
    alerts: list[Alert]


class Story(NamedTuple):
    """One conversation, and the latest that happened in it."""

    view: View
    handback: Handback | None
    messages: list[Message]
    intents: list[Intent]
    entries: list[Entry]
    alerts: list[Alert]


class Progress(NamedTuple):
    """What has been connected so far."""

    conversations: int
    heard_from: list[str]
    sends: int
    agents: int


def queue(work: Work) -> Queue:
    """A conversation is in the most urgent section that it fits, and in no later one."""
    _end_overdue(work)
    sections = {}
    listed: set[str] = set()
    for show in ("waiting", "expiring", "held", "newest"):
        found = _find(work, show, None, COUNTED + 1)
        rest = [c for c in found if c.name not in listed]
        if show == "newest":
            rest = [c for c in rest if c.mode == BOT and not _stands_behind_chatwoot(c)]
        listed.update(c.name for c in rest)
        rows = [_row(work, c) for c in rest[:SHOWN]]
        sections[show] = Section(rows, min(len(rest), COUNTED), len(found) > COUNTED)
    sections["uncertain"] = _uncertain(work, SHOWN, COUNTED)
    alerts = listing.entries(work.tx, Alert, None, None, None, 4)
    return Queue(sections, metrics.days(work, DAYS), alerts)


def section(work: Work, show: str, cursor: int | None) -> Section:
    if show == "uncertain":
        return _uncertain(work, PAGE, PAGE)
    _end_overdue(work)
    return _page(work, _find(work, show, cursor, PAGE + 1), paged=show in ("held", "newest"))


def matches(work: Work, query: str, cursor: int | None) -> Section:
    _end_overdue(work)
    names = search.find(work, query)
    found = listing.conversations(work.tx, None, None, names, cursor, PAGE + 1)
    return _page(work, found, paged=True)


def story(work: Work, given: inputs.Named) -> Story:
    view = holds.load(work, work.name(given).key)
    tx, c = work.tx, view.own
    return Story(
        view,
        conversations.handback(tx, c.handback_id),
        messages.recent(tx, c, TIMELINE),
        overview.recent_intents(tx, c, TIMELINE),
        listing.entries(tx, Entry, c, None, None, TIMELINE),
        listing.entries(tx, Alert, c, None, None, TIMELINE),
    )


def progress(work: Work) -> Progress:
    summary = metrics.summary(work)
    marks = overview.mark_names(work.tx, "events:", SHOWN)
    return Progress(
        sum(summary.conversations.values()),
        [mark.rpartition(":")[2] for mark in marks],
        sum(summary.intents.values()),
        sum(key.role == access.AGENT for key in access.keys(work)),
    )


def _end_overdue(work: Work) -> None:
    for c in listing.expiring(work.tx, work.now, SHOWN):
        holds.load(work, c.name)


def _find(work: Work, show: str, cursor: int | None, limit: int) -> list[Conversation]:
    if show == "waiting":
        return overview.wanted(work.tx, limit)
    if show == "expiring":
        return listing.expiring(work.tx, work.now + (work.settings.alert_before or SOON), limit)
    if show == "newest":
        return listing.conversations(work.tx, None, None, None, cursor, limit)
    pending = [] if cursor else listing.conversations(work.tx, PENDING, None, None, None, COUNTED)
    taking_over = [c for c in pending if c.owner]
    return taking_over + listing.conversations(work.tx, HUMAN, None, None, cursor, limit)


def _page(work: Work, found: list[Conversation], *, paged: bool) -> Section:
    more = len(found) > PAGE
    rows = [_row(work, c) for c in found[:PAGE]]
    return Section(rows, len(rows), more, rows[-1].own.id if more and paged else None)


def _uncertain(work: Work, shown: int, counted: int) -> Section:
    found = intents.uncertain(work.tx, counted + 1)
    rows = [
        Row(c, c, None, intent)
        for intent in found[:shown]
        if (c := conversations.get(work.tx, intent.conversation))
    ]
    return Section(rows, min(len(found), counted), len(found) > counted)


def _stands_behind_chatwoot(c: Conversation) -> bool:
    """An address whose Chatwoot conversation has a row of its own."""
    return c.chatwoot not in (None, c.name)


def _row(work: Work, c: Conversation) -> Row:
    linked = conversations.linked(work.tx, c) if c.mode == BOT else []
    waiting = messages.unanswered(work.tx, c, 1)
    return Row(c, View(c, linked, []).holder, waiting[0].text if waiting else None)
