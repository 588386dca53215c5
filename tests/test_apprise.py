"""Alerts through the real Apprise: to loopback receivers, and to mocks of the hosted services."""

import json
import logging
import socketserver
import sys
import threading
from email import message_from_bytes, policy

import pytest
import responses

from handoff.channels import receivers
from handoff.errors import BadSetting
from tests.support.server import Server, free_port, until

SECRET = "s3cr3t-in-the-url"
MARKUP = "<b>Hi</b> <!channel> [pay here](https://example.com) @everyone {{x}} \\n :smile: ñ"


@pytest.fixture
def url(receiver):
    return f"json://team:{SECRET}@127.0.0.1:{receiver.port}/{SECRET}?token={SECRET}"


def deliveries(app):
    (alert,) = app.alerts()
    return [(each["state"], each["attempts"]) for each in alert["deliveries"]]


def alerted(make_app, url, reason=MARKUP):
    app = make_app(APPRISE_URLS=url)
    app.request(reason=reason)
    app.tick()
    return app


def test_an_alert_arrives_once_with_a_title_and_its_sentence(make_app, receiver, url):
    app = alerted(make_app, url, "Wants a refund")
    app.tick(10)

    (sent,) = receiver.alerts
    assert sent["title"] == "Handoff: handoff requested"
    assert sent["message"] == "3:42 needs a person: Wants a refund"
    assert deliveries(app) == [("delivered", 1)]


@pytest.mark.parametrize("separator", [" ", ",", ", ", "\n"])
def test_a_dead_url_is_retried_alone_and_the_others_get_no_repeat(
    make_app, receiver, url, separator
):
    app = alerted(make_app, f"json://127.0.0.1:{free_port()}{separator}{url}")
    app.tick(2)

    assert len(receiver.alerts) == 1
    assert sorted(deliveries(app)) == [("delivered", 1), ("pending", 2)]


@pytest.mark.parametrize("fault", ["500", "rate_limit", "reset", "redirect", "hang"])
def test_a_failed_delivery_is_made_later_and_shows_no_secret(
    make_app, receiver, url, fault, caplog, monkeypatch
):
    if fault == "hang":
        monkeypatch.setattr(receivers, "APPRISE_TIMEOUT", 0.5)
    caplog.set_level(logging.INFO)
    receiver.fail(fault)

    app = alerted(make_app, url)

    monkeypatch.undo()
    assert deliveries(app) == [("pending", 1)]
    assert "did not reach json:" in caplog.text
    assert SECRET not in caplog.text + json.dumps(app.alerts()) + app.call("GET", "/metrics").text
    app.tick(2)
    assert deliveries(app) == [("delivered", 2)]
    assert {request.path for request in receiver.requests} == {f"/{SECRET}"}


def test_a_real_server_logs_no_url_or_text_and_stores_no_url(tmp_path, receiver, url):
    receiver.fail((401, f"Bad token {SECRET}".encode()))
    with Server(tmp_path, APPRISE_URLS=url) as server:
        server.post("/v1/request", conversation="3:42", reason="Wants a refund")
        until(lambda: receiver.alerts)

    assert "did not reach json:" in server.log
    assert SECRET not in server.log
    assert "refund" not in server.log
    assert not any(SECRET.encode() in path.read_bytes() for path in server.data.iterdir())


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (f"nosuch://{SECRET}", "a nosuch:// URL"),
        (f"tgram://{SECRET}/1", "a tgram:// URL"),
        (f"json://[{SECRET}", "a json:// URL"),
        (SECRET, "an entry"),
        (f"{SECRET}:x@json://host", "an entry"),
        (f"json://127.0.0.1/my {SECRET}", "an entry"),
    ],
)
def test_a_bad_url_is_refused_by_the_settings_name_and_not_shown(make_app, caplog, bad, named):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(BadSetting, match=f"HANDOFF_APPRISE_URLS has {named}") as refused:
        make_app(APPRISE_URLS=bad)
    assert SECRET not in str(refused.value) + caplog.text


def test_without_the_extra_the_start_says_what_to_install(make_app, url, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(BadSetting, match="pip install apprise"):
        make_app(APPRISE_URLS=url)


def test_plain_text_is_unchanged_except_that_a_mention_pings_nobody(make_app, receiver, url):
    alerted(make_app, url, f"{MARKUP} _@all <@123> marta@example.com")

    (text,) = (sent["message"] for sent in receiver.alerts)
    assert text.replace("\u200b", "").endswith(f"{MARKUP} _@all <@123> marta@example.com")
    assert [word for word in ("@everyone", "@all", "<@123>") if word in text] == []
    assert text.endswith(" marta@example.com")


def posted(make_app, url, endpoint, answer):
    with responses.RequestsMock() as mock:
        mock.post(endpoint, body=answer)
        assert deliveries(alerted(make_app, url)) == [("delivered", 1)]
        return json.loads(mock.calls[-1].request.body)


def test_slack_gets_no_mention_and_no_markup(make_app):
    hook = "T000/B000/XXXX"
    body = posted(make_app, f"slack://{hook}", f"https://hooks.slack.com/services/{hook}", "ok")

    assert "&lt;!channel&gt;" in body["attachments"][0]["text"]
    assert body["mrkdwn"] is False


def test_telegram_gets_escaped_html(make_app):
    token = "123456789:abcdefg_hijklmnop"
    endpoint = f"https://api.telegram.org/bot{token}/sendMessage"
    body = posted(make_app, f"tgram://{token}/42", endpoint, '{"ok": true}')

    assert body["parse_mode"] == "HTML"
    assert "&lt;b&gt;Hi&lt;/b&gt;" in body["text"]


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                raw = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mail.append(message_from_bytes(raw, policy=policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def test_an_email_is_plain_text_with_no_header_from_the_customer(make_app):
    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as smtp:
        smtp.mail = []
        threading.Thread(target=smtp.handle_request, daemon=True).start()
        address = f"127.0.0.1:{smtp.server_address[1]}"
        url = f"mailto://{address}?from=handoff@example.com&to=team@example.com"
        alerted(make_app, url, f"{MARKUP}\r\nBcc: other@example.com")

    (mail,) = smtp.mail
    assert (mail["Subject"], mail["Bcc"]) == ("Handoff: handoff requested", None)
    assert mail.get_content_type() == "text/plain"
    assert "<b>Hi</b>" in mail.get_content()
