"""A conversation as a decision sees it: with the linked names and the sends that bear on it."""

from typing import NamedTuple

from handoff.rules.ownership import BOT, HUMAN
from storage.records import Conversation, Intent

SENDING, SENT, FAILED, UNCERTAIN = "sending", "sent", "failed", "uncertain"


class View(NamedTuple):
    own: Conversation
    linked: list[Conversation]
    unresolved: list[Intent]

    @property
    def holds(self) -> list[Conversation]:
        return [c for c in (self.own, *self.linked) if c.mode != BOT]

    @property
    def holder(self) -> Conversation:
        """The name whose hold is shown: its own, or else the linked one that lasts longest."""
        if self.own.mode != BOT or not self.linked:
            return self.own
        return max(sorted(self.holds, key=lambda c: c.name), key=_strength, default=self.own)

    @property
    def subject(self) -> Conversation:
        """The name that a command acts on. One customer's addresses have one hold between them."""
        if self.own.kind == "address":
            return next((c for c in self.holds if c.kind == "address"), self.own)
        return self.own

    @property
    def in_flight(self) -> list[Intent]:
        return [intent for intent in self.unresolved if intent.state == SENDING]

    @property
    def bot_sending(self) -> bool:
        return any(intent.actor == BOT for intent in self.in_flight)

    @property
    def silenced(self) -> str | None:
        """Why the bot may not speak here, if it may not."""
        mode = self.holder.mode
        return None if mode == BOT else "human_owns" if mode == HUMAN else "handoff_pending"


def _strength(c: Conversation) -> tuple[bool, float]:
    return c.mode == HUMAN, c.expires_at or float("inf")
