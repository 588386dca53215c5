"""Outbound calls: no redirects, no retries of a POST, and one deadline for the whole call.

The timeouts of requests apply to each read, so a peer that dribbles bytes outlasts them. These
connections shorten the socket's timeout before every read instead.
"""

import http.client
import io
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec
import requests
import urllib3
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError, NewConnectionError

LARGEST_ANSWER = 8 << 20

_call = threading.local()


class Call(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes | None = None  # JSON to POST; None for a GET


class Answer(NamedTuple):
    status: int
    body: bytes

    def json(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(self.body, type=dict[str, Any])
        return {}


class NoAnswer(Exception):
    """The peer may have acted on the call. The message never holds the URL, which can be secret."""


class NeverSent(NoAnswer):
    pass


def _remaining() -> float:
    left: float = _call.deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError("the deadline has passed")
    return left


class _Reader(io.RawIOBase):
    def __init__(self, sock: socket.socket, raw: io.RawIOBase) -> None:
        self._sock, self._raw = sock, raw

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._sock.settimeout(_remaining())
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_Reader(sock, self.fp.detach()))


class _Plain(urllib3.connection.HTTPConnection):
    response_class = _Response

    def connect(self) -> None:
        try:
            super().connect()
            self.sock.settimeout(_remaining())
        except (OSError, ValueError) as error:  # with a failed handshake: no request was written
            raise NewConnectionError(self, type(error).__name__) from error


class _Secure(_Plain, urllib3.connection.HTTPSConnection):
    pass


class _PlainPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Plain


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _Secure


@cache
def _trusted() -> ssl.SSLContext:
    """Loading the certificates takes longer than a send, so it is done once."""
    context = ssl.create_default_context()
    context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    return context


class _Adapter(HTTPAdapter):
    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs)
        self.poolmanager.pool_classes_by_scheme = {"http": _PlainPool, "https": _SecurePool}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if url.startswith("https"):
            conn.conn_kw["ssl_context"] = _trusted()


# A GET is safe to repeat, so it may use a kept connection, and try again if that has died.
_kept = _Adapter(
    pool_maxsize=32, max_retries=urllib3.Retry(1, redirect=False, respect_retry_after_header=False)
)


def make(call: Call, deadline: float) -> Answer:
    """`deadline` is on the monotonic clock."""
    _call.deadline = deadline
    if call.body is None:
        return _through(_kept, "GET", call)
    # On a kept connection, one that the peer has just closed looks like a lost answer.
    with closing(_Adapter()) as fresh:
        return _through(fresh, "POST", call)


def _through(adapter: HTTPAdapter, method: str, call: Call) -> Answer:
    headers = {"User-Agent": "Handoff", "Accept": "application/json", **call.headers}
    if call.body is not None:
        headers["Content-Type"] = "application/json"
    request = requests.PreparedRequest()
    try:
        request.prepare(method, call.url, headers, data=call.body)
        timeout = _remaining()
    except (TimeoutError, requests.RequestException) as error:
        raise NeverSent(f"the call could not be started ({type(error).__name__})") from None
    try:
        with adapter.send(request, stream=True, timeout=timeout) as response:
            return Answer(
                response.status_code, response.raw.read(LARGEST_ANSWER, decode_content=True)
            )
    except (OSError, HTTPError) as error:
        reason = getattr(error.args[0], "reason", None) if error.args else None
        if isinstance(error, requests.ConnectTimeout) or isinstance(reason, NewConnectionError):
            raise NeverSent("no connection could be made") from None
        late = time.monotonic() >= _call.deadline
        raise NoAnswer("no answer came in time" if late else "the connection broke") from None
