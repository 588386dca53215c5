"""What each call accepts. These types validate the input and generate the OpenAPI document.

A description completes the sentence "`field` must be ...".
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from handoff import names
from handoff.errors import BadInput
from handoff.settings import OnExpiry, Ttl

LARGEST = 2**53 - 1  # what JavaScript can hold
MOST_PARTS = 100
MOST_BUBBLES = 20
LONGEST_TEXT = 150_000
LONGEST_SUMMARY = 2000
LARGEST_TASK_STATE = 8192
LARGEST_PAYLOAD = 65_536

Via = Literal["chatwoot", "whatsapp", "evolution"]


def _text(most: int, what: str) -> Meta:
    return Meta(min_length=1, max_length=most, description=f"{what}, up to {most} characters")


def _whole(least: int, most: int, what: str) -> Meta:
    return Meta(ge=least, le=most, description=what)


ConversationName = Annotated[str, _text(300, "a name such as 3:42, +5511987654321 or telegram:123")]
ChatwootId = Annotated[int, _whole(1, LARGEST, "a number from Chatwoot")]
TicketText = Annotated[str, _text(2000, "the `ticket` from /v1/check or an event")]
Owner = Annotated[str, _text(200, "a person's name or id")]
Reason = Annotated[str, _text(2000, "text")]
Action = Annotated[str, _text(200, "the name of an action, such as refund")]
Epoch = Annotated[int, _whole(0, LARGEST, "the `epoch` of an earlier answer")]
MessageId = Annotated[str, _text(300, "the provider's id for the message")]
IntentId = Annotated[
    str,
    Meta(pattern=r"^[!-~]{1,200}$", description="up to 200 ASCII characters with no spaces"),
]
Part = Annotated[int, _whole(1, MOST_PARTS, f"a number from 1 to {MOST_PARTS}")]
Flag = Annotated[bool, Meta(description="true or false")]
Wait = Annotated[float, Meta(ge=0, le=60, description="seconds from 0 to 60")]
Actor = Annotated[Literal["bot", "human"], Meta(description="bot or human")]
Bubble = Annotated[str, _text(LONGEST_TEXT, "text")]
Bubbles = Annotated[
    list[Bubble],
    Meta(max_length=MOST_BUBBLES, description=f"a list of up to {MOST_BUBBLES} such texts"),
]


class Input(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    pass


class Named(Input, kw_only=True):
    conversation: ConversationName | None = None
    account_id: ChatwootId | None = None
    conversation_id: ChatwootId | None = None

    def name(self, region: str) -> names.Name:
        account, number = self.account_id, self.conversation_id
        name = names.parse(self.conversation, region) if self.conversation else None
        if account is None and number is None:
            if name is None:
                also = " or `ticket`" if isinstance(self, Ticketed) else ""
                raise BadInput(f"`conversation`{also} is missing. {names.FORMS}")
            return name
        if account is None or number is None:
            missing = "account_id" if account is None else "conversation_id"
            raise BadInput(f"`{missing}` is missing. Give `account_id` and `conversation_id`.")
        if name and name.key != f"{account}:{number}":
            raise BadInput("`conversation` and `conversation_id` disagree. Give only one of them.")
        return names.Name(f"{account}:{number}", "chatwoot")


class Ticketed(Named, kw_only=True):
    ticket: TicketText | None = None


class Check(Ticketed, kw_only=True):
    pass


class Lock(Named, kw_only=True):
    owner: Owner | None = None
    reason: Reason | None = None
    requested_by: Owner | None = None
    ttl: Ttl | None = None
    on_expiry: Annotated[OnExpiry, Meta(description="resume or hold")] | None = None
    force: Flag = False
    epoch: Epoch | None = None


class Request(Ticketed, kw_only=True):
    reason: Reason | None = None
    requested_by: Owner | None = None
    ttl: Ttl | None = None


class Release(Named, kw_only=True):
    summary: Annotated[str, _text(LONGEST_SUMMARY, "text")] | None = None
    task_state: Annotated[Any, Meta(description="JSON, up to 8 KB")] = None
    reason: Reason | None = None
    requested_by: Owner | None = None
    epoch: Epoch | None = None


class Proposal(Ticketed, kw_only=True):
    text: Bubble | Bubbles | None = None
    payload: (
        Annotated[dict[str, Any], Meta(description="the provider's own JSON object, up to 64 KB")]
        | None
    ) = None
    action: Action | None = None
    part: Part = 1
    actor: Actor | None = None
    owner: Owner | None = None
    epoch: Epoch | None = None
    intent_id: IntentId | None = None
    revision: Annotated[int, _whole(0, LARGEST, "the `revision` of an earlier answer")] | None = (
        None
    )
    input_ids: (
        Annotated[list[MessageId], Meta(max_length=100, description="a list of up to 100 ids")]
        | None
    ) = None
    request_human: Reason | Flag | None = None


class Send(Proposal, kw_only=True):
    via: Annotated[Via, Meta(description="chatwoot, whatsapp or evolution")] | None = None


class Complete(Ticketed, kw_only=True):
    outcome: Annotated[
        Literal["sent", "failed", "uncertain", "skipped"],
        Meta(description="sent, failed, uncertain or skipped"),
    ]
    intent_id: IntentId | None = None
    part: Part = 1
    provider_message_id: MessageId | None = None


class Authorize(Named, kw_only=True):
    action: Action
    actor: Actor | None = None
    owner: Owner | None = None


class EventOptions(Input, kw_only=True):
    wait: Wait = 0
    filter: Flag = False
    dry_run: Flag = False


class ChatwootOptions(EventOptions, kw_only=True):
    inboxes: (
        Annotated[list[ChatwootId], Meta(max_length=200, description="inbox ids, such as 1,4")]
        | None
    ) = None
    account_id: ChatwootId | None = None


class MessageEvent(Named, kw_only=True):
    wait: Wait = 0
    filter: Flag = False
    dry_run: Flag = False
    message_id: MessageId
    author: Annotated[
        Literal["customer", "human", "bot", "automation", "note"],
        Meta(description="customer, human, bot, automation or note"),
    ]
    text: Bubble | None = None
    owner: Owner | None = None


class Paged(Named, kw_only=True):
    cursor: Annotated[int, _whole(1, LARGEST, "the `next` of the previous page")] | None = None
    limit: Annotated[int, _whole(1, 500, "a number from 1 to 500")] = 50


class ListConversations(Paged, kw_only=True):
    mode: (
        Annotated[
            Literal["bot", "handoff_pending", "human", "held"],
            Meta(description="bot, handoff_pending, human, or held for the last two"),
        ]
        | None
    ) = None
    owner: Owner | None = None
    q: Annotated[str, _text(200, "a customer's name, phone number or id")] | None = None


class ListEntries(Paged, kw_only=True):
    type: Annotated[str, _text(50, "the `type` of an item")] | None = None
