"""The `handoff` command, beside the app on one store."""

import json
import time

import pytest
from click.testing import CliRunner

from handoff.cli import COMMANDS, main
from tests.support.stores import store_settings
from tests.support.webhooks import agent_reply, customer_message


@pytest.fixture
def handoff(app, clock):
    clock.now = time.time()
    env = {f"HANDOFF_{k}": str(v) for k, v in store_settings(app.settings.data_dir).items()}

    def run(*args, status=0, **more):
        result = CliRunner().invoke(main, args, env=env | more, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in args else result.output

    return run


def test_it_replaces_the_recipes_redis_cli_checks(app, handoff):
    assert handoff("list") == "No conversation is held.\n"
    assert "Ana has this conversation for another 2 hours." in handoff(
        "lock", "human_mode:3:42", "--owner", "Ana", "--ttl", "2h", "--reason", "billing"
    )
    assert app.check()["owner"] == "Ana"
    row = "3:42          -         human  Ana    in 2 hours  billing"
    assert handoff("list").splitlines()[1] == row
    assert handoff("status", "3:42", "--json")["mode"] == "human"
    assert handoff("status", "--json")["conversations"]["human"] == 1
    handoff("release", "3:42", "--summary", "Paid")
    assert app.check()["handback"]["summary"] == "Paid"
    entries = handoff("history", "3:42", "--json")["items"]
    assert [(e["type"], e["requested_by"]) for e in entries] == [
        ("released", "cli"),
        ("locked", "cli"),
    ]


@pytest.mark.parametrize("ttl", ["-1", "forever"])
def test_a_lock_may_last_forever(handoff, ttl):
    assert handoff("lock", "3:42", "--ttl", ttl, "--json")["ttl"] == -1


def test_a_refusal_exits_with_1_and_a_failure_with_2(app, handoff):
    app.lock(owner="ana")
    assert "--force" in handoff("lock", "3:42", status=1)
    assert handoff("lock", "3:42", "--force", "--json")["owner"] == "human"
    assert "ambiguous" in handoff("status", "42", status=2)
    assert "`ttl`" in handoff("lock", "3:42", "--ttl", "soon", status=2)
    assert "HANDOFF_TTL" in handoff("list", status=2, HANDOFF_TTL="soon")


@pytest.mark.sqlite_only
def test_it_never_makes_a_store_of_its_own(handoff, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    assert "no store" in handoff("lock", "3:42", status=2, HANDOFF_DATA_DIR=str(elsewhere))
    assert not elsewhere.exists()


def test_a_customers_name_cannot_steer_the_terminal(app, handoff, clock):
    body = agent_reply(at=clock.now)
    body["conversation"]["meta"]["sender"]["name"] = "\x1b]0;Eve\x07"
    app.chatwoot(body)
    assert "?]0;Eve?" in handoff("list")


def test_a_key_is_shown_once_and_works_until_removed(app, handoff):
    key = handoff("key", "add", "ana", "--role", "agent", "--json")["key"]
    assert app.lock(key=key)["owner"] == "ana"
    assert "There is a key" in handoff("key", "add", "ana", "--role", "bot", status=2)
    assert key not in handoff("key", "list")
    handoff("key", "remove", "ana")
    assert app.call("GET", "/v1/alerts", key).status_code == 401


def test_a_grant_can_be_taken_back(handoff):
    assert handoff("grant", "bot", "refund", "--json")["items"] == [
        {"actor": "bot", "action": "refund"}
    ]
    handoff("revoke", "bot", "refund")
    assert handoff("grant") == "Nothing is granted.\n"


def test_forget_says_which_names_it_erased(app, handoff):
    app.chatwoot(customer_message)
    assert set(handoff("forget", "3:42", "--json")["erased"]) == {"3:42", "+12025550143"}
    assert "nothing stored" in handoff("forget", "3:43", status=2)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_explains_itself(handoff, command):
    assert f" {command} [OPTIONS]" in handoff(command, "--help")
