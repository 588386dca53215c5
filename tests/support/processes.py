"""What Linux tells of a running server, and a caller that speaks HTTP byte by byte."""

import json
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path

import pytest

from tests.support.server import HANDOFF, KEY

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SERVE = (HANDOFF, "serve")
GUNICORN = (str(Path(sys.executable).with_name("gunicorn")), "app:app")
CHECKOUT = Path(__file__).parents[2]


@contextmanager
def running(server, command):
    try:
        yield server.start(command, cwd=CHECKOUT)
    finally:
        server.kill()


def workers(server):
    pid = server.process.pid
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def peak_mib(server):
    (pid,) = workers(server)
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def at_once(call, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def request(path, body=b"", key=KEY, **headers):
    """The bytes of a POST. A header that is None is left out."""
    headers = {"Host": "handoff", "X-API-Key": key, "Content_Length": len(body), **headers}
    lines = [f"{name.replace('_', '-')}: {v}\r\n" for name, v in headers.items() if v is not None]
    return f"POST {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


def connect(server, data=b""):
    caller = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    caller.sendall(data)
    return caller


def answer(caller):
    """The status and the JSON of the next answer."""
    with HTTPResponse(caller) as response:
        response.begin()
        return response.status, json.loads(response.read())


def exchange(server, data):
    with connect(server, data) as caller:
        return answer(caller)
