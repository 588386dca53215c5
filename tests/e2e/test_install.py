"""Each way to install Handoff, into an empty environment, ending in a server that works."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.server import Server

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, directory):
    """With no extras, so that a dependency that pyproject.toml forgets is missed."""
    run(sys.executable, "-m", "venv", directory / "venv")
    run(directory / "venv/bin/pip", "install", "-c", ROOT / "requirements.txt", source)
    return directory / "venv/bin/handoff"


def serves(directory, command, cwd):
    server = Server(directory)
    del server.settings["API_KEY"]
    server.start(command, cwd=cwd)
    try:
        assert str(server.data / "api_key") in server.log
        key = (server.data / "api_key").read_text().strip()
        named = {"conversation": "+55 11 98765-4321"}
        assert server.call("POST", "/v1/lock", key, json=named).json()["ok"]
        assert server.call("POST", "/v1/check", key, json=named).json()["reason"] == "human_owns"
        assert server.call("GET", "/", key=None).headers["Content-Type"].startswith("text/html")
        assert server.stop() == 0
    finally:
        server.kill()
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", directory, ROOT)
    (built,) = directory.glob("*.whl")
    return built


def test_the_wheel_holds_every_file_of_both_packages_and_nothing_else(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    listed = run("git", "ls-files", "-co", "--exclude-standard", "handoff", "storage", cwd=ROOT)
    assert names == set(listed.splitlines())


def test_a_wheel_serves_and_plays_the_demo_outside_the_checkout(wheel, tmp_path):
    handoff = install(wheel, tmp_path)
    serves(tmp_path, [handoff, "serve"], cwd=tmp_path)
    assert "human_owns" in run(handoff, "demo", "--exit", cwd=tmp_path)


def test_a_git_url_serves_outside_the_checkout(tmp_path):
    handoff = install(f"git+{ROOT.as_uri()}", tmp_path)
    serves(tmp_path, [handoff, "serve"], cwd=tmp_path)


def test_make_run_needs_no_compiler_and_no_settings_and_says_where_the_key_is(tmp_path):
    clone, home = tmp_path / "clone", tmp_path / "home"
    run("git", "clone", ROOT, clone)
    run("make", ".venv/.run", cwd=clone, env=os.environ | {"CC": "false", "PIP_NO_CACHE_DIR": "1"})
    server = Server(tmp_path)
    server.settings = {"BIND": server.settings["BIND"]}
    server.start(["env", "-u", "XDG_DATA_HOME", f"HOME={home}", "make", "run"], cwd=clone)
    try:
        key_file = home / ".local/share/handoff/api_key"
        assert str(key_file) in server.log
        answer = server.call("GET", "/v1/check?conversation=3:42", key_file.read_text().strip())
        assert answer.json()["bot_may_reply"]
    finally:
        server.kill()
    assert run("git", "status", "--porcelain", cwd=clone) == ""


def test_gunicorn_serves_the_app_from_the_checkout(tmp_path):
    serves(tmp_path, [Path(sys.executable).with_name("gunicorn"), "app:app"], cwd=ROOT)
