"""Weaves a conversation's messages, sends, history and alerts into one list, newest first."""

from collections import defaultdict
from typing import NamedTuple

from handoff.rules.view import SENT, UNCERTAIN
from handoff.usecases import overview
from handoff.usecases.overview import Story
from storage.records import Alert, Entry, Intent, Message

# The other alerts only repeat a history entry.
OWN_NEWS = ("lease_expiring", "handoff_unattended", "reply_dropped")


class Item(NamedTuple):
    at: float
    record: Message | Entry | Intent | Alert


class Timeline(NamedTuple):
    items: list[Item]
    cut: bool  # there is more before it
    names: dict[str, str]  # of owners, where a reply gave one


def of(story: Story) -> Timeline:
    # At one instant, a cause comes before its effect.
    sources = [
        [Item(m.received_at, m) for m in story.messages],
        [Item(i.claimed_at, i) for i in story.intents],
        [Item(e.at, e) for e in reversed(story.entries)],
        [Item(a.at, a) for a in reversed(story.alerts)],
    ]
    # Before the start of a source that was cut short, the others would tell half a story.
    starts = [
        min(item.at for item in items) for items in sources if len(items) == overview.TIMELINE
    ]
    start = max(starts, default=0)

    writers = defaultdict(set)
    for message in story.messages:
        if message.author in ("human", "note"):
            writers[message.received_at].add(message.name)
    doubted = {entry.intent_id for entry in story.entries if entry.type == UNCERTAIN}

    def is_news(item: Item) -> bool:
        match item.record:
            case Message() as m:
                ours = m.author == "echo" or m.key.startswith(f"{m.conversation}/intent/")
                return not ours and m.author != "none"
            case Alert() as alert:
                return alert.type in OWN_NEWS
            case Entry(type="renewed"):
                return item.at not in writers
            case Entry() as entry:
                return entry.intent_id in doubted if entry.type == SENT else entry.type != "claimed"
        return True

    items = [item for items in sources for item in items if item.at >= start and is_news(item)]
    items.sort(key=lambda item: item.at)
    return Timeline(items[::-1], bool(starts), _names(story, writers))


def _names(story: Story, writers: dict[float, set[str | None]]) -> dict[str, str]:
    """History has only the owner's id. The reply that was recorded with it has their name."""
    names = {}
    for entry in story.entries:
        if entry.requested_by == entry.owner and len(found := writers.get(entry.at, set())) == 1:
            names[entry.owner] = min(found, key=str)
    names |= {c.owner: c.owner_name for c in story.view.holds if c.owner_name}
    return {owner: name for owner, name in names.items() if owner and name}
