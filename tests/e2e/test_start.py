"""A start that cannot succeed says which setting to change."""

import socket
import subprocess

import pytest

from tests.support.processes import CHECKOUT, GUNICORN, SERVE
from tests.support.server import Server


def failed_start(server, command):
    result = subprocess.run(
        command, env=server.env, cwd=CHECKOUT, capture_output=True, text=True, timeout=30
    )
    assert result.returncode != 0 and "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("command", [SERVE, GUNICORN], ids=["serve", "gunicorn"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TTL", "30m"),
        ("APPRISE_URLS", "nothing://known"),
        pytest.param("DATA_DIR", "/dev/null/data", marks=pytest.mark.sqlite_only),
    ],
)
def test_a_bad_setting_stops_the_start_with_its_name(tmp_path, command, name, value):
    assert f"HANDOFF_{name}" in failed_start(Server(tmp_path, **{name: value}), command)


def test_a_port_that_is_taken_stops_the_start_with_the_name_of_its_setting(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = Server(tmp_path, port=taken.getsockname()[1])
        assert "HANDOFF_BIND" in failed_start(server, SERVE)
