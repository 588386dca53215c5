"""Trades a key for a token that opens the console and nothing else, so no browser keeps a key."""

from itsdangerous import BadData, URLSafeSerializer

from handoff.errors import Forbidden, Unauthorized
from handoff.service import Service
from handoff.usecases import access
from handoff.usecases.access import AGENT, WORKFLOW, Caller
from handoff.usecases.work import Work
from handoff.web import auth
from storage.transaction import DAY

HEADER = "X-Handoff-Sign-In"
LASTS = 30 * DAY


def token(service: Service, keys: auth.Keys, key: str) -> str:
    digest = access.digest(key.strip().removeprefix("Bearer ").strip())
    who = keys.with_digest(digest)
    if who is None:
        raise Unauthorized("That is not one of this Handoff's keys.")
    if who.role not in (WORKFLOW, AGENT):
        raise Forbidden(f"A key with the role {who.role} cannot sign in. Use an agent key.")
    return service.run(_seal, digest)


def caller(service: Service, keys: auth.Keys, token: str) -> Caller:
    """The key is looked up each time, so removing it ends its sign-ins."""
    digest = service.run(_unseal, token)
    if who := digest and keys.with_digest(digest):
        return who
    raise Unauthorized("Your sign-in has ended. Sign in again.")


def _signer(work: Work) -> URLSafeSerializer:
    return URLSafeSerializer(work.tx.header.secret, salt="console")


def _seal(work: Work, digest: str) -> str:
    return _signer(work).dumps([digest, int(work.now + LASTS)])


def _unseal(work: Work, token: str) -> str | None:
    try:
        digest, until = _signer(work).loads(token)
    except BadData:
        return None
    return str(digest) if work.now < until else None
