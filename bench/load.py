"""A fixed list of requests to a loopback port, each on a new connection, as n8n sends them.

Requests are built before the clock starts and answers are read after it stops, so that the client
takes little of the processor and every answer can still be checked.
"""

import json
import select
import socket
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from tests.support.server import KEY

PATIENCE = 30


def _request(line, body, headers):
    fields = {"Host": "127.0.0.1", "Authorization": f"Bearer {KEY}", "Connection": "close"}
    fields |= {"Accept": "application/json", "User-Agent": "n8n", **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value)
    return f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body


def get(path, headers=None, **query):
    return _request(f"GET {path}?{urlencode(query)}".rstrip("?"), b"", headers or {})


def post(path, body, headers=None):
    data = json.dumps(body).encode()
    sized = {"Content-Type": "application/json", "Content-Length": len(data)}
    return _request(f"POST {path}", data, sized | (headers or {}))


@dataclass
class Timed:
    seconds: float
    client_seconds: float  # of the processor
    latencies: list
    answers: list

    @property
    def rate(self):
        return len(self.answers) / self.seconds

    def __add__(self, other):
        return Timed(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def run(port, requests, expect, connections=1):
    """Fails unless every answer is a 200 of which `expect` is true: a refusal is cheap."""
    count = len(requests)
    latencies, raw = [0.0] * count, [b""] * count
    waiting, open_now = iter(enumerate(requests)), {}

    def begin(index, request):
        started, connection = time.perf_counter(), socket.socket()
        open_now[connection.fileno()] = connection, index, started
        connection.connect(("127.0.0.1", port))
        connection.sendall(request)
        poll.register(connection, select.EPOLLIN)

    with select.epoll() as poll:
        first, used = time.perf_counter(), time.thread_time()
        try:
            for _ in range(min(connections, count)):
                begin(*next(waiting))
            while open_now:
                ready = poll.poll(PATIENCE)
                assert ready, f"no answer in {PATIENCE} s"
                for descriptor, _ in ready:
                    connection, index, started = open_now[descriptor]
                    if data := connection.recv(65536):
                        raw[index] += data
                        latencies[index] = time.perf_counter() - started
                        continue
                    del open_now[descriptor]
                    connection.close()
                    if following := next(waiting, None):
                        begin(*following)
        finally:
            for connection, *_ in open_now.values():
                connection.close()
        seconds, used = time.perf_counter() - first, time.thread_time() - used
    return Timed(seconds, used, latencies, [_checked(answer, expect) for answer in raw])


def _checked(raw, expect):
    head, _, body = raw.partition(b"\r\n\r\n")
    assert head[9:12] == b"200", raw[:1000]
    answer = json.loads(body) if b"application/json" in head else body.decode()
    assert expect(answer), f"the work was not done: {body[:1000]}"
    return answer
