"""The manual's examples run, its links lead somewhere, and it lists every setting."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from handoff import settings
from handoff.cli import COMMANDS
from tests.support.server import KEY, Server

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run(script, server, **env):
    script = script.replace("http://127.0.0.1:8080", server.url)
    done = subprocess.run(
        ["sh", "-ec", script], env=os.environ | env, capture_output=True, text=True, check=True
    )
    return done.stdout


@pytest.mark.sqlite_only
def test_the_readmes_example_prints_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    (script,) = [block for block in blocks("README.md", "sh") if "curl" in block]
    with Server(tmp_path, DATA_DIR="", API_KEY="") as server:
        answers = run(script, server).splitlines()
        assert f"{tmp_path}/.local/share/handoff/api_key" in server.log
    for promised, answer in zip(re.findall("# (.*)", script), answers, strict=True):
        assert promised in answer


def test_the_readmes_settings_load_and_its_make_targets_exist():
    (env,) = blocks("README.md", "ini")
    assert settings.load(dict(line.split("=") for line in env.split())).chatwoot_bot_user_ids
    targets = set(re.findall(r"\bmake (\w+)", "".join(blocks("README.md", "sh"))))
    assert (
        {"run", "test"}
        <= targets
        <= set(re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text()))
    )


def test_every_curl_in_the_manual_is_accepted(tmp_path, chatwoot):
    examples = blocks("docs/api.md", "sh") + blocks("docs/other-channels.md", "sh")
    with Server(tmp_path, **chatwoot.settings) as server:
        for script in examples:
            ticket = server.post("/v1/check", conversation="3:99")["ticket"]
            answer = json.loads(run(script.replace("={{ $json.ticket }}", ticket), server, KEY=KEY))
            assert answer.get("ok") or answer.get("items") or answer["reason"] == "not_permitted"
    assert chatwoot.texts == ["On its way."]


def test_every_setting_and_command_is_listed():
    page = (ROOT / "docs/settings.md").read_text()
    variables = set(map(settings.variable, settings.Settings.__struct_fields__))
    assert set(re.findall(r"(?m)^\| `(HANDOFF_\w+)`", page)) == variables
    mentioned = {name for p in PAGES for name in re.findall(r"HANDOFF_\w+", p.read_text())}
    assert {name for name in mentioned if not name.startswith("HANDOFF_TEST_")} == variables
    page = (ROOT / "docs/operations.md").read_text()
    assert [command for command in COMMANDS if f"`{command}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
