"""`handoff demo`, as a user runs it."""

import os
import re
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.server import HANDOFF, until


class Demo:
    def __init__(self, directory, *options, **environ):
        self.temporary, self._output = directory / "tmp", directory / "output"
        self.temporary.mkdir()
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [HANDOFF, "demo", *options],
                env=os.environ | {"TMPDIR": str(self.temporary), "COLUMNS": "80", **environ},
                stdout=output,
                stderr=output,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(30)

    @property
    def output(self):
        return self._output.read_text()

    def reaches(self, text):
        until(lambda: text in self.output or self.process.poll() is not None, 90)
        assert text in self.output
        self.url, self.key = re.search(r"(http://\S+)/#key=(\S+)", self.output).groups()

    def ends_cleanly(self):
        assert self.process.wait(90) == 0, self.output
        assert self.output.endswith("its store is deleted.\n")
        assert "Traceback" not in self.output
        assert list(self.temporary.iterdir()) == []
        until(self._port_is_closed)

    def _port_is_closed(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(self.url).port)) != 0


def test_it_plays_the_race_and_touches_nothing_of_the_users(tmp_path, chatwoot, receiver):
    theirs = chatwoot.settings | receiver.settings | {"DATA_DIR": tmp_path / "real", "TTL": "oops"}
    environ = {f"HANDOFF_{name}": str(value) for name, value in theirs.items()}
    with Demo(tmp_path, "--exit", **environ) as demo:
        demo.reaches("All that the customer got")
        demo.ends_cleanly()

    story, delivered = " ".join(demo.output.split()).split("All that the customer got from the bot")
    steps = [
        "bot_may_reply: true",
        "/v1/send -> ok: false, reason: human_owns",
        r"Ana's hold on Marta Reyes \(3:42\) ends in",
        'is told what was settled: "A new wheel',
        "/v1/send -> ok: true",
    ]
    assert re.search(".*".join(steps), story)
    assert re.findall('"(.*?)"', delivered) == ["Your new wheel arrives on Friday."]
    assert max(map(len, demo.output.splitlines())) <= 80
    assert chatwoot.requests == receiver.requests == []
    assert not (tmp_path / "real").exists()


def test_it_leaves_the_console_open_with_work_to_do_until_ctrl_c(tmp_path):
    with Demo(tmp_path) as demo:
        demo.reaches("Ctrl-C")

        def get(path):
            return requests.get(demo.url + path, headers={"X-API-Key": demo.key}, timeout=30)

        assert get("/").headers["Content-Type"].startswith("text/html")
        held = get("/v1/conversations?mode=held").json()["items"]
        assert {c["mode"] for c in held} == {"human", "handoff_pending"}
        assert len(get("/v1/alerts?type=send_uncertain").json()["items"]) == 1
        demo.process.send_signal(signal.SIGINT)
        demo.ends_cleanly()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_stop_in_the_middle_leaves_no_server_and_no_files(tmp_path, name):
    with Demo(tmp_path) as demo:
        demo.reaches("4. The lease")
        demo.process.send_signal(signal.Signals[name])
        demo.process.send_signal(signal.SIGINT)
        demo.ends_cleanly()


def test_a_port_in_use_is_named(tmp_path, receiver):
    with Demo(tmp_path, "--port", str(receiver.port)) as demo:
        assert demo.process.wait(30) == 2
    assert f"Cannot listen on 127.0.0.1:{receiver.port}" in demo.output
    assert receiver.requests == []
