"""The real server's log holds no key, token or message, and no line that a caller wrote."""

import re
import sys

import pytest

from tests.support import webhooks
from tests.support.processes import exchange, request, running
from tests.support.server import KEY, Server, until

TEXT = "my-card-is-4111"
FORGED = "x\r\n2027-01-01T00:00:00Z INFO forged\u2028\x1b[2J"
SECRETS = {
    "ALERT_SECRET": "alert-signing-secret",
    "CHATWOOT_WEBHOOK_SECRET": "chatwoot-signing-secret",
    "WHATSAPP_APP_SECRET": "whatsapp-app-secret",
    "WHATSAPP_VERIFY_TOKEN": "whatsapp-verify-token",
}
# The real server, with faults whose text quotes a message, in a request and in two jobs.
CRASHING = """
import sys
from handoff import cli
from handoff.usecases import holds, retention

def crash(*_):
    try:
        raise KeyError(sys.argv[1])
    except KeyError as error:
        raise ValueError(sys.argv[1]) from error

holds.load = retention.erase_old_text = crash
cli.main(["serve"])
"""


def assert_clean(log, *secrets):
    for secret in (KEY, TEXT, *secrets):
        assert secret not in log
    for line in log.splitlines():
        assert re.match(r"  |\d{4}-\d\d-\d\dT[\d:]{8}Z [A-Z]+ ", line), line
        assert line.isprintable() and not line.startswith("2027-01-01T00:00:00Z")


def test_a_day_of_successes_and_failures_leaves_no_secret(
    tmp_path, chatwoot, whatsapp, evolution, receiver
):
    settings = chatwoot.settings | whatsapp.settings | evolution.settings | SECRETS
    receiver.fail((500, TEXT.encode()))
    with Server(tmp_path, ALERT_URL=f"{receiver.url}/secret-path", **settings) as server:
        token = re.search(r"hk_\S+", server.cli("key", "add", "hook", "--role", "events").stdout)[0]
        tickets = []
        for channel, stand_in, message in [
            ("chatwoot", chatwoot, webhooks.customer_message),
            ("whatsapp", whatsapp, webhooks.whatsapp_message),
            ("evolution", evolution, webhooks.evolution_message),
        ]:
            path = f"/v1/events/{channel}"
            assert server.call("POST", f"{path}?token={token}", None, json=message(TEXT)).ok
            assert server.call("POST", f"{path}?token={KEY}", None).status_code == 403
            assert server.call("POST", path, data=f'{{"{TEXT}').status_code == 400
            for fault in (None, "reset", (400, {"error": {"message": TEXT}, "message": TEXT})):
                if fault:
                    stand_in.fail(fault)
                decision = server.post(path, message(TEXT))
                tickets += [(decision[0] if channel == "whatsapp" else decision)["ticket"]]
                assert server.post("/v1/send", ticket=tickets[-1], text=TEXT)["ok"] is (not fault)
        chatwoot.fail((500, TEXT.encode()), on="read")
        ticket = server.post("/v1/check", conversation="3:42")["ticket"]
        server.call("POST", "/v1/send", json={"ticket": ticket, "text": TEXT})
        verify = {"hub.mode": "subscribe", "hub.verify_token": SECRETS["WHATSAPP_VERIFY_TOKEN"]}
        assert server.call("GET", "/v1/events/whatsapp", params=verify).ok
        server.post("/v1/request", conversation="3:42", reason=TEXT, requested_by=FORGED)
        server.post("/v1/lock", conversation="3:43", owner=FORGED, reason=TEXT, ttl=1)
        server.call("POST", "/v1/request", json={"conversation": f"telegram:{FORGED}"})
        for malformed in [
            request(f"/v1/events/chatwoot?token={token}&text=é"),
            request(f"/v1/events/chatwoot?token={token} {TEXT}"),
            request("/v1/check", **{f"Bearer {KEY}": ""}),
            request("/v1/check", key=f"{KEY}\x00"),
        ]:
            assert exchange(server, malformed)[0] == 400
        until(lambda: "lease_expired" in server.log and "did not reach" in server.log)
        assert server.stop() == 0
    tokens = [value for name, value in settings.items() if re.search("TOKEN|KEY|SECRET", name)]
    assert_clean(server.log, token, "secret-path", *tokens, *tickets)


def test_a_crash_says_where_but_not_with_what(tmp_path):
    with Server(tmp_path) as server:
        server.post("/v1/lock", conversation="3:42", ttl=2)
    with running(server, [sys.executable, "-c", CRASHING, TEXT + FORGED]):
        response = server.call("POST", "/v1/check", json={"conversation": "3:42"})
        assert (response.status_code, response.json()["bot_may_reply"]) == (500, False)
        assert TEXT not in response.text
        until(lambda: "Could not sweep" in server.log and "Job" in server.log)
    assert "in crash" in server.log and "ValueError" in server.log
    assert_clean(server.log)


@pytest.mark.sqlite_only
def test_a_key_made_at_the_first_start_is_named_by_its_file_alone(tmp_path):
    with Server(tmp_path, API_KEY="") as server:
        assert str(server.data / "api_key") in server.log
        assert_clean(server.log, (server.data / "api_key").read_text().strip())
