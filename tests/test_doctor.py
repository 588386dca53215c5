"""`handoff doctor`: each trap is named with its fix, and no customer hears of it."""

import json

import pytest

from handoff.channels import chatwoot as chatwoot_events
from handoff.usecases import diagnosis
from tests.support import providers, webhooks
from tests.support.server import Server, free_port
from tests.support.webhooks import agent_reply, customer_message

OWN_USER = {"CHATWOOT_BOT_USER_IDS": providers.Chatwoot.USER_ID}


def found(app, check, status=None):
    """The findings of one check, each as one string."""
    return [
        f"{each.status}: {each.message} {each.fix}"
        for each in diagnosis.examine(app.service)
        if each.check == check and status in (None, each.status)
    ]


def test_a_sound_set_up_passes_and_sends_only_the_test_alert(
    make_app, chatwoot, whatsapp, evolution, receiver
):
    app = make_app(chatwoot, whatsapp, evolution, receiver, ALERT_SECRET="shh", **OWN_USER)
    app.chatwoot(customer_message)
    app.tick()

    findings = list(diagnosis.examine(app.service))

    assert {each.status for each in findings} == {"ok"}
    checks = {"store", "server", "webhooks", "chatwoot", "whatsapp", "evolution", "alerts"}
    assert {each.check for each in findings} == checks
    assert {r.method for r in chatwoot.requests + whatsapp.requests + evolution.requests} == {"GET"}
    (test,) = receiver.requests
    signature = chatwoot_events.sign("shh", test.headers["X-Handoff-Timestamp"], test.raw)
    assert (test.json["type"], test.headers["X-Handoff-Signature"]) == ("test", signature)
    assert app.alerts() == []


def test_a_server_that_has_stopped_is_a_problem(app, clock):
    app.tick()
    clock.advance(60)
    (finding,) = found(app, "server", "problem")
    assert "`handoff serve`" in finding


@pytest.mark.sqlite_only
def test_with_no_store_the_providers_are_still_tested(make_app, evolution):
    app = make_app(evolution)
    app.settings.database.unlink()

    assert "There is no store" in found(app, "store", "problem")[0]
    assert len(found(app, "evolution", "ok")) == 1
    assert not app.settings.database.exists()


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (
            (401, {"errors": ["You need to sign in or sign up."]}),
            "pass the header Api-Access-Token",
        ),
        ((401, {"error": "Invalid Access Token"}), "Copy HANDOFF_CHATWOOT_TOKEN again"),
        ((200, b"<html>Chatwoot</html>"), "no /app or /api"),
        ((401, b"The proxy wants a password"), "HANDOFF_CHATWOOT_URL must be"),
        ((404, {}), "no /app or /api"),
        ("redirect", "follows no redirects"),
        ("500", "down or overloaded"),
        ("reset", "localhost is Handoff itself"),
    ],
)
def test_each_way_that_chatwoot_refuses_has_its_own_fix(make_app, chatwoot, fault, fix):
    chatwoot.fail(fault, times=2, on="profile")
    (finding,) = found(make_app(chatwoot), "chatwoot", "problem")
    assert fix in finding


def test_a_bots_token_is_a_warning_that_says_what_it_cannot_do(make_app):
    with providers.Chatwoot(bot_token=True) as chatwoot:
        (finding,) = found(make_app(chatwoot), "chatwoot")
    assert finding.startswith("warning: The token is an agent bot's")
    assert "may not read messages" in finding


def test_a_persons_token_is_a_warning_until_the_bot_has_its_own_identity(make_app, chatwoot):
    (finding,) = found(make_app(chatwoot), "chatwoot", "warning")
    assert "add 8 to HANDOFF_CHATWOOT_BOT_USER_IDS" in finding
    assert found(make_app(chatwoot, **OWN_USER), "chatwoot", "warning") == []
    assert found(make_app(chatwoot, CHATWOOT_AGENT_BOT_ID=2), "chatwoot", "warning") == []


def test_an_agents_token_is_warned_of_being_assigned_what_it_opens(make_app, chatwoot):
    chatwoot.fail((200, {"id": 8, "name": "Bot", "role": "agent"}), on="profile")
    (finding,) = found(make_app(chatwoot, **OWN_USER), "chatwoot", "warning")
    assert "assigns it every conversation" in finding


def test_each_inbox_is_read_once_and_one_that_is_closed_to_the_user_is_named(make_app, chatwoot):
    app = make_app(chatwoot)
    for conversation, inbox in ((41, 1), (42, 1), (43, 2)):
        app.chatwoot(customer_message, conversation=conversation, inbox=inbox)
    chatwoot.fail((401, {"error": "You are not authorized to do this action"}), on="read")

    (finding,) = found(app, "chatwoot", "problem")

    assert "3:42 cannot be read" in finding
    assert [r.path.split("/")[-2] for r in chatwoot.requests[1:]] == ["42", "43"]


def test_no_webhook_ever_names_chatwoots_refusal_of_private_addresses(make_app, chatwoot):
    app = make_app(chatwoot)
    (finding,) = found(app, "webhooks", "warning")
    assert "SAFE_FETCH_ALLOW_PRIVATE_NETWORK=true" in finding

    app.chatwoot(customer_message)

    assert found(app, "webhooks", "warning") == []


def test_a_provider_that_only_sends_needs_no_webhooks_of_its_own(make_app, whatsapp, evolution):
    app = make_app(whatsapp, evolution)
    from_meta, from_evolution = found(app, "webhooks", "warning")
    assert "smb_message_echoes" in from_meta
    assert "MESSAGES_UPSERT" in from_evolution

    app.chatwoot(customer_message)

    assert found(app, "webhooks", "warning") == []


def takeovers(app, delays, channel="chatwoot", ask=customer_message, reply=agent_reply):
    for number, delay in enumerate(delays, 1):
        who = {"phone": f"+1202555010{number}"}
        who |= {"conversation": number} if channel == "chatwoot" else {}
        app.event(channel, ask, **who)
        app.clock.advance(delay)
        app.event(channel, reply, **who)


def test_a_bot_that_silences_itself_is_found_by_its_speed_whatever_token_handoff_has(make_app):
    app = make_app()
    takeovers(app, [3, 5, 2])

    (finding,) = found(app, "identity", "warning")

    assert "add 5 to HANDOFF_CHATWOOT_BOT_USER_IDS" in finding
    assert found(make_app(CHATWOOT_BOT_USER_IDS=5), "identity") == []


def test_a_bot_that_looks_like_the_business_phone_is_told_to_use_the_gate(app):
    builders = (webhooks.evolution_message, webhooks.evolution_phone_reply)
    takeovers(app, [3, 5, 2], "evolution", *builders)
    (finding,) = found(app, "identity", "warning")
    assert "straight to Evolution" in finding


@pytest.mark.parametrize("delays", [[3, 5], [3, 90, 2], [60, 45, 300]])
def test_a_person_who_is_sometimes_quick_is_not_taken_for_a_bot(app, delays):
    takeovers(app, delays)
    assert found(app, "identity") == []


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (providers.WhatsApp.error(190, 401), "system user's token"),
        (providers.WhatsApp.error(100), "must be the Phone number ID"),
        (providers.WhatsApp.error(200, 403), "whatsapp_business_messaging"),
        ((200, {"id": "900001", "name": "The account"}), "must be the Phone number ID"),
        ((404, {"error": "not found"}), "with its version"),
        ("500", "down or overloaded"),
        ("reset", "HANDOFF_WHATSAPP_URL"),
    ],
)
def test_each_way_that_meta_refuses_has_its_own_fix(make_app, whatsapp, fault, fix):
    whatsapp.fail(fault, times=2)
    (finding,) = found(make_app(whatsapp), "whatsapp", "problem")
    assert fix in finding


@pytest.mark.parametrize(
    ("settings", "fault", "fix"),
    [
        ({"EVOLUTION_KEY": "wrong"}, None, "Set HANDOFF_EVOLUTION_KEY"),
        ({"EVOLUTION_INSTANCE": "other"}, None, "must be its name"),
        ({}, (200, {"instance": {"state": "close"}}), "Scan its QR code"),
        ({}, (503, {"code": "LICENSE_REQUIRED"}), "Activate its licence"),
        ({}, (200, b"<html>Manager</html>"), "no /manager"),
        ({}, "reset", "HANDOFF_EVOLUTION_URL"),
    ],
)
def test_each_way_that_evolution_refuses_has_its_own_fix(make_app, evolution, settings, fault, fix):
    if fault:
        evolution.fail(fault, times=2)
    (finding,) = found(make_app(evolution, **settings), "evolution", "problem")
    assert fix in finding


def test_an_unpublished_alert_workflow_is_a_problem_and_its_backlog_is_shown(make_app, receiver):
    app = make_app(receiver)
    receiver.fail((404, {"message": "The requested webhook is not registered."}), times=2)
    app.request()
    app.tick()

    backlog, test = found(app, "alerts")

    assert backlog.startswith("warning: Alerts are waiting for webhook: it answered 404")
    assert test.startswith("problem: A test did not reach webhook")
    assert "/webhook-test/" in test


def test_alerts_that_reach_nobody_are_a_warning(app, make_app, chatwoot):
    for silent in (app, make_app(chatwoot, CHATWOOT_NOTES="false")):
        (finding,) = found(silent, "alerts", "warning")
        assert "HANDOFF_ALERT_URL" in finding


def test_the_command_passes_beside_a_real_server_and_prints_names_as_text(tmp_path, chatwoot):
    with Server(tmp_path, **chatwoot.settings, **OWN_USER) as server:
        chatwoot.fail((200, {"id": 8, "name": "Bot\x1b[2J"}), times=2, on="profile")
        done = server.cli("doctor")

    assert (done.returncode, done.stderr) == (0, "")
    assert "ok       chatwoot   The token is that of Bot?[2J (user 8)." in done.stdout
    assert done.stdout.endswith("Problems: 0. Warnings: 1.\n")


def test_the_command_fails_on_a_problem_and_its_json_shows_no_secret(tmp_path, whatsapp, receiver):
    secret, dead = "s3cr3t", f"127.0.0.1:{free_port()}"
    whatsapp.fail((401, {"error": {"code": 190, "message": f"Malformed access token {secret}"}}))
    settings = whatsapp.settings | {
        "CHATWOOT_URL": f"http://user:{secret}@{dead}",
        "CHATWOOT_TOKEN": secret,
        "ALERT_URL": f"http://{dead}/{secret}",
        "APPRISE_URLS": f"json://{dead}/{secret} json://127.0.0.1:{receiver.port}/{secret}",
    }

    done = Server(tmp_path, **settings).cli("doctor", "--json")

    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (1, False)
    problems = [each["check"] for each in report["items"] if each["status"] == "problem"]
    assert problems == ["store", "chatwoot", "whatsapp", "alerts", "alerts"]
    assert "handoff doctor" in receiver.alerts[0]["message"]
    assert secret not in done.stdout + done.stderr
