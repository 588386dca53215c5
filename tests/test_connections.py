"""HTTP as the worker speaks it. Crowds of slow callers are in e2e/test_crowds.py."""

import socket
import subprocess

import pytest

from tests.support.processes import CHECKOUT, GUNICORN, answer, connect, exchange, request, running
from tests.support.server import Server

BODY = b'{"conversation": "3:42"}'
CHECK = request("/v1/check", BODY)
CHUNKED = request("/v1/check", Content_Length=None, Transfer_Encoding="chunked")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("connections")) as server:
        yield server


def test_one_connection_carries_one_request_after_another(server):
    with connect(server) as caller:
        for _ in range(3):
            caller.sendall(CHECK)
            assert answer(caller)[1]["bot_may_reply"] is True


def test_requests_sent_ahead_are_answered_in_order(server):
    last = request("/v1/check?conversation=3:43", Connection="close")
    with connect(server, CHECK + last) as caller:
        answers = caller.makefile("rb").read()
    assert answers.index(b'"3:42"') < answers.index(b'"3:43"')


def test_a_request_may_come_a_byte_at_a_time(server):
    with connect(server) as caller:
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in CHECK:
            caller.sendall(bytes([byte]))
        assert answer(caller)[0] == 200


def test_a_body_may_come_in_chunks_and_the_connection_is_kept(server):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b""))
    with connect(server, CHUNKED + chunks) as caller:
        assert answer(caller)[1]["conversation"] == "3:42"
        caller.sendall(CHECK)
        assert answer(caller)[0] == 200


def test_a_caller_that_asks_before_it_sends_its_body_is_told_to_go_on(server):
    head = request("/v1/check", Content_Length=len(BODY), Expect="100-continue")
    with connect(server, head) as caller:
        assert caller.recv(100).startswith(b"HTTP/1.1 100")
        caller.sendall(BODY)
        assert answer(caller)[0] == 200


def test_half_a_body_is_not_taken_for_the_whole(server):
    server.post("/v1/lock", conversation="7:4")
    form = "application/x-www-form-urlencoded"
    release = request("/v1/release", b"conversation=7:42", Content_Type=form)
    with connect(server, release[:-1]) as caller:
        caller.shutdown(socket.SHUT_WR)
        assert answer(caller)[0] == 400
    assert server.post("/v1/check", conversation="7:4")["mode"] == "human"


def test_a_body_that_was_not_read_is_not_taken_for_the_next_request(server):
    inner = request("/v1/lock?conversation=7:50")
    with connect(server, request("/v1/check", inner, key="not-the-key")) as caller:
        assert answer(caller)[0] == 401
        assert caller.recv(100) == b""
    assert server.post("/v1/check", conversation="7:50")["mode"] == "bot"


def test_an_answer_larger_than_the_socket_takes_at_once_arrives_whole(server):
    event = {"conversation": "telegram:1", "author": "customer", "text": "é" * 150_000}
    for number in range(15):
        decision = server.post("/v1/events/message", message_id=number, **event)
    assert [each["text"] for each in decision["inputs"]][-1] == event["text"]


@pytest.mark.parametrize(
    ("data", "status"),
    [
        pytest.param(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\r\n\r\n", 400, id="https"),
        pytest.param(request("/v1/check?conversation=+55 11"), 400, id="space in the URL"),
        pytest.param(request("/v1/check?conversation=é"), 400, id="accent in the URL"),
        pytest.param(request("/v1/check", Content_Length=-1), 400, id="negative length"),
        pytest.param(request("/v1/check", Transfer_Encoding="chunked"), 400, id="two lengths"),
        pytest.param(CHUNKED + b"zz\r\n", 400, id="bad chunk"),
        pytest.param(CHUNKED + b"2\r\n{}\r\n0\r\nno colon\r\n\r\n", 400, id="bad trailer"),
        pytest.param(request("/v1/check?conversation=" + "1" * 9000), 413, id="long URL"),
        pytest.param(request("/v1/check", Cookie="a" * 9000), 413, id="long header"),
    ],
)
def test_what_is_not_http_gets_a_failure_of_the_usual_shape(server, data, status):
    found, body = exchange(server, data)
    assert (found, body["ok"], body["bot_may_reply"]) == (status, False, False)
    assert body["error"]["message"]


def test_a_caller_that_stays_silent_is_hung_up_on(tmp_path):
    with running(Server(tmp_path), [*GUNICORN, "--keep-alive", "1"]) as server:
        for caller in [connect(server, data) for data in (b"", CHECK[:20], CHECK[:-1])]:
            with caller:
                assert caller.recv(100) == b""


def test_a_certificate_is_refused_rather_than_ignored(tmp_path):
    (tmp_path / "cert.pem").touch()
    command = [*GUNICORN, "--certfile", tmp_path / "cert.pem"]
    result = subprocess.run(
        command, env=Server(tmp_path).env, cwd=CHECKOUT, capture_output=True, text=True, timeout=30
    )
    assert result.returncode and "plain HTTP" in result.stderr
