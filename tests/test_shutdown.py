"""Stopping the real server."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import GUNICORN, SERVE, connect, running
from tests.support.server import Server, until


@pytest.mark.parametrize(
    ("command", "number"),
    [(SERVE, signal.SIGTERM), (GUNICORN, signal.SIGTERM), (SERVE, signal.SIGINT)],
)
def test_a_stop_frees_waiting_calls_and_finishes_sends(tmp_path, whatsapp, command, number):
    accept = threading.Event()
    whatsapp.on_delivery = lambda _: accept.wait(30)
    server = Server(tmp_path, SEND_TIMEOUT=60, **whatsapp.settings)
    with ThreadPoolExecutor() as pool, running(server, command):
        ticket = server.post("/v1/check", conversation="+12025550143")["ticket"]
        send = pool.submit(server.post, "/v1/send", ticket=ticket, text=["One", "Two"])
        message = {"conversation": "telegram:1", "message_id": "1", "author": "customer"}
        wait = pool.submit(server.post, "/v1/events/message?wait=60", text="Hi", **message)
        until(
            lambda: (
                whatsapp.texts and server.get("/v1/check", conversation="telegram:1")["revision"]
            )
        )

        with connect(server), connect(server, b"POST /v1/ch"):
            server.process.send_signal(number)
            assert wait.result(timeout=20)["bot_may_reply"] is True
            assert not send.done() and server.process.poll() is None
            accept.set()
            assert [each["state"] for each in send.result(timeout=20)["intents"]] == ["sent"] * 2
            assert server.process.wait(timeout=20) == 0
    assert whatsapp.texts == ["One", "Two"]
    assert "ERROR" not in server.log and "Traceback" not in server.log


def test_a_worker_does_not_outlive_a_master_that_was_killed(tmp_path):
    def port_is_free():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    with Server(tmp_path) as server:
        server.process.kill()
        until(port_is_free)
