"""Keys, roles and grants."""

import hashlib
import secrets
from typing import NamedTuple

from handoff import names
from handoff.errors import BadInput, Forbidden, NotFound, quoted
from handoff.usecases.work import Work
from storage import access
from storage.records import Key

WORKFLOW, BOT, AGENT, EVENTS = ROLES = ("workflow", "bot", "agent", "events")


class Caller(NamedTuple):
    name: str
    role: str

    def own_name(self, field: str, given: str | None) -> str | None:
        """An agent's key acts under its own name and no other."""
        if self.role != AGENT:
            return given
        if given not in (None, self.name):
            raise Forbidden(f"This key acts as {quoted(self.name)}. Leave `{field}` out.")
        return self.name

    def by(self, requested_by: str | None) -> str:
        return self.own_name("requested_by", requested_by) or self.name

    def speaker(self, actor: str | None, owner: str | None) -> str | None:
        """The person that the caller speaks as, or None for the bot."""
        actor = actor or ("human" if self.role == AGENT else "bot")
        if (self.role, actor) in ((AGENT, "bot"), (BOT, "human")):
            raise Forbidden(f"A key with the role {self.role} cannot act as `actor` {actor}.")
        if actor == "bot":
            if owner:
                raise BadInput("`owner` goes with `actor` human. Set that, or leave `owner` out.")
            return None
        if owner := self.own_name("owner", owner):
            return owner
        raise BadInput("`owner` is missing. With `actor` human, it says which person.")


def new_secret() -> str:
    return "hk_" + secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    """Keys are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def caller_with(work: Work, key_digest: str) -> Caller | None:
    key = access.key_with(work.tx, key_digest)
    return Caller(key.name, key.role) if key else None


def add_key(work: Work, name: str, role: str) -> str:
    name = names.person(name)
    if not 1 <= len(name) <= 100 or not name.isprintable() or name == "bot":
        raise BadInput("A key's name must be 1 to 100 printable characters, and not `bot`.")
    work.tx.lock("keys")
    if access.key_named(work.tx, name):
        raise BadInput(f"There is a key named {quoted(name)}. Remove it, or choose another name.")
    secret = new_secret()
    work.tx.insert(Key(name, role, digest(secret), work.now))
    return secret


def remove_key(work: Work, name: str) -> None:
    if not access.remove_key(work.tx, names.person(name)):
        raise NotFound(f"There is no key named {quoted(name)}. See `handoff key list`.")


def keys(work: Work) -> list[Key]:
    return access.keys(work.tx)


def granted(work: Work, owner: str | None, action: str) -> bool:
    # A person who calls themselves "bot" does not get the bot's grants.
    return owner != "bot" and access.granted(work.tx, owner or "bot", action.casefold())


def grant(work: Work, actor: str, action: str) -> None:
    if not (actor.strip() and action.strip()):
        raise BadInput("Give an actor (`bot` or an owner) and an action.")
    access.grant(work.tx, names.person(actor), action.strip().casefold())


def revoke(work: Work, actor: str, action: str) -> None:
    if not access.revoke(work.tx, names.person(actor), action.strip().casefold()):
        raise NotFound(f"{quoted(actor)} was not granted {quoted(action)}. See `handoff grant`.")


def grants(work: Work) -> list[tuple[str, str]]:
    return access.grants(work.tx)
