"""Who is calling."""

import hmac

from flask import Request

from handoff.errors import Forbidden, Unauthorized
from handoff.service import Service
from handoff.usecases import access
from handoff.usecases.access import EVENTS, WORKFLOW, Caller

MAIN = Caller("workflow", WORKFLOW)


class Keys:
    def __init__(self, service: Service, main_key: str) -> None:
        self._service = service
        self._main = access.digest(main_key)

    def with_digest(self, digest: str) -> Caller | None:
        if hmac.compare_digest(digest, self._main):
            return MAIN
        return self._service.run(access.caller_with, digest)

    def in_headers(self, request: Request) -> Caller | None:
        """None if no key was given."""
        environ = request.environ
        scheme, _, key = environ.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        if not (key := key or environ.get("HTTP_X_API_KEY", "").strip()):
            return None
        return self._known(key.removeprefix("Bearer ").strip())

    def in_url(self, token: object) -> Caller:
        caller = self._known(str(token).strip())
        if caller.role != EVENTS:
            raise Forbidden(
                "Only an events key is accepted as `token`, since URLs end up in logs. "
                "Make one with `handoff key add chatwoot --role events`."
            )
        return caller

    def _known(self, key: str) -> Caller:
        if caller := self.with_digest(access.digest(key)):
            return caller
        raise Unauthorized(
            "The key is not one of this Handoff's. `handoff status` says where the main key is."
        )


def permitted(caller: Caller | None, roles: tuple[str, ...]) -> Caller:
    if caller is None:
        raise Unauthorized("Send a key as `Authorization: Bearer KEY` or `X-API-Key: KEY`.")
    if caller.role != WORKFLOW and caller.role not in roles:
        allowed = " or ".join([WORKFLOW, *roles])
        raise Forbidden(f"This key has the role {caller.role}. This call needs {allowed}.")
    return caller
