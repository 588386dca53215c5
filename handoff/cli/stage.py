"""What the demo plays on: a real server with a throwaway store, and a stand-in for Chatwoot."""

import itertools
import json
import os
import queue
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from flask import Flask, request
from werkzeug.serving import WSGIRequestHandler, make_server

from handoff import settings
from handoff.channels import http

PATIENCE = 60
SERVE = [sys.executable, "-c", "from handoff.cli import main; main()", "serve"]


class Stage:
    def __init__(self, url: str, log: Path) -> None:
        self.url = url
        self.key = f"demo_{secrets.token_urlsafe(12)}"
        self.delivered: list[str] = []  # what Chatwoot would pass on to the customer
        self._notes: queue.Queue[str] = queue.Queue()
        self._log = log

    def chatwoot(self) -> Flask:
        app, ids = Flask(__name__), itertools.count(1001)

        @app.get("/app/<path:path>")
        def dashboard(path: str) -> str:
            return "Your Chatwoot would open here. The demo has none."

        @app.route("/api/<path:path>", methods=["GET", "POST"])
        def answer(path: str) -> dict[str, Any]:
            if request.method == "POST" and path.endswith("/messages"):
                message = request.get_json()
                keep = self._notes.put if message["private"] else self.delivered.append
                keep(message["content"])
            return {"id": next(ids), "payload": []}

        return app

    def start(self, **given: str) -> None:
        # None of the user's settings: the demo must not reach their store or their providers.
        env = {k: v for k, v in os.environ.items() if not k.startswith(settings.PREFIX)}
        env |= {settings.variable(k): v for k, v in {**given, "api_key": self.key}.items()}
        with self._log.open("w") as log:
            self._server = subprocess.Popen(
                SERVE, env=env, cwd=self._log.parent, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while self._server.poll() is None and time.monotonic() < deadline:
            with suppress(http.NoAnswer):
                if http.make(http.Call(f"{self.url}/healthz", {}), deadline).status == 200:
                    return
            time.sleep(0.1)
        raise self._broken("did not start")

    def post(self, path: str, **body: object) -> dict[str, Any]:
        call = http.Call(
            f"{self.url}/v1/{path}", {"X-API-Key": self.key}, json.dumps(body).encode()
        )
        try:
            answer = http.make(call, time.monotonic() + PATIENCE)
        except http.NoAnswer:
            raise self._broken("did not answer") from None
        if answer.status != 200:
            raise self._broken(f"answered {answer.body.decode()}")
        return answer.json()

    def next_note(self) -> str:
        try:
            return self._notes.get(timeout=PATIENCE)
        except queue.Empty:
            raise self._broken("sent no alert") from None

    def wait(self) -> None:
        self._server.wait()
        raise self._broken("has stopped")

    def stop(self) -> None:
        # Nothing is worth saving, and a graceful stop would wait for the browser's connections.
        with suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()

    def _broken(self, how: str) -> click.ClickException:
        return click.ClickException(f"The demo's server {how}. Its log:\n{self._log.read_text()}")


class _Quiet(WSGIRequestHandler):
    def log(self, *args: Any) -> None:
        pass


def _free(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise click.UsageError(
            f"Cannot listen on {host}:{port}. Give another --host or --port. {error.strerror}"
        ) from None


@contextmanager
def staged(host: str, port: int) -> Iterator[Stage]:
    port = _free(host, port)
    with ExitStack() as stack:
        directory = stack.enter_context(TemporaryDirectory(prefix="handoff-demo-"))
        url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
        stage = Stage(url, Path(directory, "server.log"))
        chatwoot = make_server("127.0.0.1", 0, stage.chatwoot(), True, request_handler=_Quiet)
        threading.Thread(target=chatwoot.serve_forever, daemon=True).start()
        stage.start(
            bind=f"{host}:{port}",
            data_dir=directory,
            chatwoot_url=f"http://127.0.0.1:{chatwoot.port}",
            chatwoot_token="demo",
        )
        stack.callback(stage.stop)
        stage.wait_until_up()
        yield stage
