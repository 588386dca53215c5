"""Calls to Chatwoot: replies, notes, opening a conversation, and reading its latest messages."""

import logging
import re
import time
from typing import Any

import msgspec

from handoff import names
from handoff.channels import chatwoot, http
from handoff.channels.event import Event
from handoff.channels.sender import Content, Outcome, Route, Sender, sent
from handoff.errors import BadInput, CannotSend, ChatwootUnavailable, quoted
from handoff.inputs import LONGEST_TEXT
from handoff.settings import Settings

log = logging.getLogger("handoff")

READ_TIMEOUT = 5
LIMITS = {"Channel::Whatsapp": 4096, "Channel::TwilioSms": 1600}
# The rest would skip delivery, hide the message or forge its author.
PAYLOAD_FIELDS = ("content", "content_type", "content_attributes", "template_params")


class Page(msgspec.Struct):
    payload: list[chatwoot.Message]


_page = msgspec.json.Decoder(Page, strict=False).decode


def literal(value: Any) -> Any:
    """Chatwoot runs outgoing text as a Liquid template. A zero-width space disarms its tags.

    Wrapping the text in a raw block would not do: the text could close that block itself.
    """
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"\{(?=[{%])", "{\u200b", value) if isinstance(value, str) else value


class Chatwoot(Sender):
    via, title = "chatwoot", "Chatwoot"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # With hyphens, because nginx drops a header that has underscores.
        self._headers = {"Api-Access-Token": settings.chatwoot_token}
        self.may_read = True  # until Chatwoot says that the token is a bot's

    def _call(self, conversation: str, path: str, body: dict[str, Any] | None = None) -> http.Call:
        account, number = conversation.split(":")
        url = (
            f"{self._settings.chatwoot_url}/api/v1/accounts/{account}/conversations/{number}/{path}"
        )
        return http.Call(url, self._headers, None if body is None else msgspec.json.encode(body))

    def _message(self, conversation: str, fields: dict[str, Any], private: bool) -> http.Call:
        body = {**fields, "message_type": "outgoing", "private": private}
        if bot := self._settings.chatwoot_agent_bot_id:
            body |= {"sender_type": "AgentBot", "sender_id": bot}
        return self._call(conversation, "messages", body)

    def call(self, route: Route, content: Content, intent_id: str) -> http.Call:
        if route.chatwoot is None:
            raise CannotSend(
                "No Chatwoot conversation is known for this customer. "
                "Name it as account:conversation, or give another `via`."
            )
        fields = {"content": content} if isinstance(content, str) else dict(content)
        fixed = {"message_type": "outgoing", "private": False}
        if odd := [
            k for k, v in fields.items() if k not in PAYLOAD_FIELDS and (k, v) not in fixed.items()
        ]:
            raise CannotSend(
                f"`payload` for Chatwoot takes {', '.join(PAYLOAD_FIELDS)}. "
                f"Leave out {quoted(odd[0])}."
            )
        attributes = fields.get("content_attributes") or {}
        if not isinstance(attributes, dict) or not isinstance(fields.get("content", ""), str):
            raise CannotSend(
                "In `payload`, `content` must be text and `content_attributes` an object."
            )
        fields = literal(fields)
        self.fitting(fields.get("content", ""), LIMITS.get(route.inbox_type or "", LONGEST_TEXT))
        fields["content_attributes"] = {**attributes, chatwoot.MARKER: intent_id}
        return self._message(route.chatwoot, fields, private=False)

    def accepted(self, body: dict[str, Any]) -> Outcome:
        return sent(body["id"])

    def refused(self, status: int, body: dict[str, Any]) -> tuple[bool, object]:
        detail = body.get("error") or body.get("message") or body.get("errors")
        return status in (400, 401, 402, 403, 404, 413, 422, 429), detail

    def note(self, conversation: str, text: str, alert_id: str) -> http.Call:
        # A customer's name must not become a link or a mention.
        content = chatwoot.NOTE_PREFIX + literal(text).replace("](", "]\u200b(")
        fields = {"content": content, "content_attributes": {chatwoot.NOTE_MARKER: alert_id}}
        return self._message(conversation, fields, private=True)

    def open(self, conversation: str) -> http.Call:
        return self._call(conversation, "toggle_status", {"status": "open"})

    def profile(self) -> http.Answer:
        """Also learns whether the token is a bot's, which may not read messages."""
        call = http.Call(f"{self._settings.chatwoot_url}/api/v1/profile", self._headers)
        answer = http.make(call, time.monotonic() + READ_TIMEOUT)
        self._learn(answer)
        return answer

    def _learn(self, answer: http.Answer) -> None:
        if answer.status == 401 and self.may_read and "bots" in str(answer.json().get("error")):
            self.may_read = False
            log.warning(
                "HANDOFF_CHATWOOT_TOKEN is a bot's, which may not read messages. An agent's reply "
                "whose webhook is lost will not stop the bot. A user's token closes that gap."
            )

    def latest_messages(self, conversation: str, may_be_gone: bool) -> list[Event]:
        """Those since the conversation was last resolved."""
        deadline = time.monotonic() + min(READ_TIMEOUT, self._settings.send_timeout)
        try:
            answer = http.make(self._call(conversation, "messages"), deadline)
            self._learn(answer)
            if not self.may_read or (answer.status == 404 and may_be_gone):
                return []
            if answer.status != 200:
                raise http.NoAnswer(f"it answered {answer.status}")
            return self._events(conversation, _page(answer.body).payload)
        except (http.NoAnswer, ValueError, RecursionError, BadInput) as error:
            cause = error if isinstance(error, http.NoAnswer) else "its answer was unreadable"
            raise ChatwootUnavailable(
                f"Could not read the conversation in Chatwoot ({cause}), so an agent may have "
                "replied and nothing was sent. Try again, or run `handoff doctor`."
            ) from None

    def _events(self, conversation: str, page: list[chatwoot.Message]) -> list[Event]:
        events: list[Event] = []
        for m in page:
            activity = (
                m.content_attributes.get("activity")
                if isinstance(m.content_attributes, dict)
                else None
            )
            if (
                isinstance(activity, dict)
                and activity.get("status") in self._settings.chatwoot_release_on
            ):
                events.clear()
            elif m.message_type in (1, "outgoing") and not m.private:
                event = Event(channel=chatwoot.CHANNEL, name=names.Name(conversation, "chatwoot"))
                events.append(chatwoot.describe(event, m, self._settings))
        return events
