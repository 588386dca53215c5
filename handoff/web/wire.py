"""Requests in, JSON out."""

from typing import Any
from urllib.parse import parse_qsl

import msgspec
from flask import Request, Response
from gunicorn.http.errors import ParseException
from werkzeug.exceptions import RequestEntityTooLarge

from handoff import decoding
from handoff.errors import BadInput, TooLarge
from handoff.outputs import Error, Failed

MIB = 1 << 20
LARGEST_BODY = MIB
MOST_FIELDS = 1000

_encode = msgspec.json.Encoder().encode


def answer(value: object, status: int = 200) -> Response:
    return Response(_encode(value), status, content_type="application/json")


def failure(status: int, code: str, message: str) -> Response:
    return answer(Failed(error=Error(code, message)), status)


def body(request: Request, limit: int = LARGEST_BODY) -> bytes:
    # One over, because a chunked body is cut off at the limit, not refused.
    request.max_content_length = limit + 1
    try:
        if len(data := request.get_data()) <= limit:
            return data
    except RequestEntityTooLarge:
        pass
    except ParseException:
        raise BadInput("The body's chunked encoding is broken.") from None
    raise TooLarge(f"The body is larger than this route's limit of {limit // MIB} MiB.")


def _pairs(data: bytes) -> dict[str, Any]:
    try:
        pairs = parse_qsl(data.decode(), True, errors="strict", max_num_fields=MOST_FIELDS)
    except ValueError:
        raise BadInput(f"A form or query must be UTF-8, with up to {MOST_FIELDS} fields.") from None
    return decoding.from_pairs(pairs)


def query(request: Request) -> dict[str, Any]:
    return _pairs(request.query_string) if request.query_string else {}


def fields(request: Request) -> dict[str, Any]:
    if request.method != "POST" or not (data := body(request)).strip():
        return {}
    kind = request.environ.get("CONTENT_TYPE", "")
    if kind.startswith("multipart/form-data"):
        return decoding.from_pairs(request.form.items(multi=True))
    # `curl -d '{...}'` calls its JSON a form.
    if (
        kind.startswith("application/x-www-form-urlencoded")
        and b"{" not in data.lstrip()[:4].partition(b"=")[0]
    ):
        return _pairs(data)
    return decoding.from_json(data, dict[str, Any])
