"""The real `handoff serve`, as a child process on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import requests

from tests.support.stores import store_settings

KEY = "test-workflow-key-0123456789"
HANDOFF = str(Path(sys.executable).with_name("handoff"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, timeout=15):
    """Poll another process until `condition()` is truthy, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


class Server:
    """Settings are given without their prefix: `Server(tmp_path, TTL=4)`.

    Two with one directory, or one DATABASE_URL, are replicas.
    """

    def __init__(self, directory, port=None, **settings):
        self.directory = Path(directory)
        self.data = self.directory / "data"
        self.database = self.data / "handoff.db"
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {
            **store_settings(self.data),
            "BIND": f"127.0.0.1:{self.port}",
            "API_KEY": KEY,
            **settings,
        }
        self.process = None

    @property
    def env(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HANDOFF_")}
        return inherited | {f"HANDOFF_{k}": str(v) for k, v in self.settings.items()}

    @property
    def log(self):
        return (self.directory / f"server-{self.port}.log").read_text()

    def start(self, command=(HANDOFF, "serve"), **popen):
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / f"server-{self.port}.log").open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.env, stdout=log, stderr=log, start_new_session=True, **popen
            )
        until(self._healthy, timeout=30)
        return self

    def _healthy(self):
        assert self.process.poll() is None, self.log
        try:
            return requests.get(f"{self.url}/healthz", timeout=5).ok
        except requests.RequestException:
            return False

    def signal(self, number):
        """Signal the master and its workers together."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(timeout=60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.kill()

    def call(self, method, path, key=KEY, timeout=70, **options):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        headers |= options.pop("headers", {})
        return requests.request(
            method, self.url + path, headers=headers, timeout=timeout, **options
        )

    def post(self, path, body=None, **fields):
        """POST that must be answered with a 200; returns the JSON."""
        response = self.call("POST", path, json=fields if body is None else body)
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, path, **query):
        response = self.call("GET", path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def cli(self, *args, **options):
        return subprocess.run(
            [HANDOFF, *args], env=self.env, capture_output=True, text=True, timeout=120, **options
        )
