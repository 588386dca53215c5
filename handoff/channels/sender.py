"""What every provider's sender shares."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from handoff.channels import http
from handoff.channels.event import short, with_placeholder
from handoff.errors import CannotSend
from handoff.names import Name
from handoff.rules.view import FAILED, SENT, UNCERTAIN

Content = str | dict[str, Any]  # text, or the provider's own JSON


class Route(NamedTuple):
    chatwoot: str | None
    inbox_type: str | None
    addresses: list[str]  # best first


class Outcome(NamedTuple):
    state: str
    provider_message_id: str | None = None
    error: str | None = None
    same_customer: list[Name] | None = None


class Sender(ABC):
    via: str
    title: str

    @abstractmethod
    def call(self, route: Route, content: Content, intent_id: str) -> http.Call:
        """Raises CannotSend, before any claim, for what could never leave."""

    @abstractmethod
    def accepted(self, body: dict[str, Any]) -> Outcome:
        """Reads a 2xx answer. May raise a lookup or type error for one of another shape."""

    @abstractmethod
    def refused(self, status: int, body: dict[str, Any]) -> tuple[bool, object]:
        """Whether an answer that is no 2xx proves that nothing was sent, and what it says."""

    def send(self, call: http.Call, deadline: float) -> Outcome:
        try:
            answer = http.make(call, deadline)
        except http.NoAnswer as error:
            state = FAILED if isinstance(error, http.NeverSent) else UNCERTAIN
            return Outcome(state, error=f"{self.title}: {error}.")
        said = f"{self.title} answered {answer.status}"
        try:
            if 200 <= answer.status < 300:
                return self.accepted(answer.json())
            proven, detail = self.refused(answer.status, answer.json())
        except (LookupError, TypeError, AttributeError):
            return Outcome(UNCERTAIN, error=f"{said}, in a form that Handoff cannot read.")
        said += f": {short(str(detail))}" if detail else "."
        return Outcome(FAILED if proven else UNCERTAIN, error=said)

    def fitting(self, text: str, limit: int) -> str:
        if len(text) > limit:
            raise CannotSend(
                f"`text` has {len(text)} characters, and {self.title} takes {limit} here. "
                "Shorten it, or split it into a list of bubbles."
            )
        return text


def sent(provider_message_id: object, same_customer: list[Name] | None = None) -> Outcome:
    if not provider_message_id or not isinstance(provider_message_id, str | int):
        raise TypeError
    return Outcome(SENT, str(provider_message_id)[:300], same_customer=same_customer)


def preview(content: Content) -> str:
    """A payload as its echo will read, so that agents can see it and the echo can be matched."""
    if isinstance(content, str):
        return content
    kind = (
        content.get("type") or content.get("mediatype") or ("audio" if "audio" in content else None)
    )
    part = content.get(kind) if isinstance(kind, str) else None
    part = part if isinstance(part, dict) else content
    words = [
        part.get(key)
        for key in ("content", "text", "body", "caption", "description", "title", "name")
    ]
    words = [word.get("text") if isinstance(word, dict) else word for word in words]
    text = next((word for word in words if isinstance(word, str) and word), None)
    return (
        text
        if text and kind in (None, "text")
        else with_placeholder(str(kind or "payload")[:30], text)
    )
