"""Every failure that a caller can see. A refusal is not one of them: it is a decision."""


class Failure(Exception):
    """Its message says what to change."""

    status: int
    code: str


class BadInput(Failure):
    status, code = 400, "bad_input"


class CannotSend(Failure):
    status, code = 400, "cannot_send"


class Unauthorized(Failure):
    status, code = 401, "unauthorized"


class Forbidden(Failure):
    status, code = 403, "forbidden"


class NotFound(Failure):
    status, code = 404, "not_found"


class TooLarge(Failure):
    status, code = 413, "too_large"


class ChatwootUnavailable(Failure):
    status, code = 503, "chatwoot_unavailable"


class Overloaded(Failure):
    status, code = 503, "overloaded"


class BadSetting(Exception):
    """Stops the start. Its message names the setting."""


def quoted(value: object) -> str:
    """A caller's value, fit for a message: short, on one line, and with nothing invisible."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
