"""A ticket is signed, not stored, so handing one out writes nothing."""

import base64
import hashlib
import hmac

import msgspec

from handoff.errors import BadInput

SIGNATURE = 16


class Ticket(msgspec.Struct, frozen=True, array_like=True, gc=False):
    conversation: str
    epoch: int
    revision: int | None
    intent_id: str
    at: float
    rows: tuple[int, int] | None = None  # the messages that it answers; None is all of them
    via: str | None = None
    recipient: str | None = None
    dry_run: bool = False
    answers: bool = False  # handing it out marked its messages as answered


def part_id(intent_id: str, part: int) -> str:
    return intent_id if part == 1 else f"{intent_id}.{part}"


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Ticket).decode


def sign(secret: str, data: bytes) -> bytes:
    return hashlib.blake2b(data, key=secret.encode(), digest_size=SIGNATURE).digest()


def shared_intent_id(secret: str, conversation: str, epoch: int, revision: int) -> str:
    """The same for every job that answers this state of the conversation."""
    return "i_" + sign(secret, f"intent {conversation} {epoch} {revision}".encode()).hex()[:24]


def seal(secret: str, ticket: Ticket) -> str:
    data = _encode(ticket)
    return base64.urlsafe_b64encode(sign(secret, data) + data).rstrip(b"=").decode()


def unseal(secret: str, text: str) -> Ticket:
    try:
        raw = base64.urlsafe_b64decode(text + "==")
    except ValueError:
        raw = b""
    if not hmac.compare_digest(raw[:SIGNATURE], sign(secret, raw[SIGNATURE:])):
        raise BadInput(
            "`ticket` was not issued by this Handoff, or was cut short. "
            "Pass on the `ticket` from /v1/check or an event unchanged."
        )
    return _decode(raw[SIGNATURE:])
