"""Who may open the console, and from where."""

import pytest

from handoff.usecases import access
from storage.transaction import DAY
from tests.support.console import Chat
from tests.support.pages import PAGES, Browser, Page, sign_in
from tests.support.server import KEY


@pytest.mark.parametrize("path", PAGES)
def test_a_page_holds_nothing_but_the_sign_in_form_until_there_is_a_sign_in(app, path):
    Chat(app, 42, "Marta Reyes").customer("Hello")
    response = app.call("GET", path, None)
    assert response.status_code == 200
    assert list(Page(response.text).forms) == ["sign-in"]
    assert "Marta" not in response.text


@pytest.mark.parametrize("role", ["bot", "events"])
def test_a_key_that_is_not_a_persons_opens_nothing(app, role):
    key = app.key(role)
    assert sign_in(app, key).status_code == 403
    assert app.call("GET", "/", key).status_code == 403
    fields = {"conversation": "3:42", "epoch": 0}
    assert app.call("POST", "/console/take-over", key, data=fields).status_code == 403


@pytest.mark.parametrize("key", ["", "wrong", KEY[:-1], "clé"])
def test_a_wrong_key_is_refused(app, key):
    assert sign_in(app, key).status_code == 401


@pytest.mark.parametrize("pasted", [f" {KEY}\n", f"Bearer {KEY}"])
def test_a_key_signs_in_however_it_was_pasted(app, pasted):
    assert Browser(app, pasted).page()["me"] == "workflow Sign out"


def test_removing_a_key_ends_its_sign_in_even_if_the_name_is_used_again(app):
    luis = Browser(app, app.key("agent", "Luis"))
    page = luis.page()
    app.service.run(access.remove_key, "Luis")
    app.key("agent", "Luis")
    assert luis.get("/").status_code == 401
    assert luis.submit("take-over", page)["error"]["code"] == "unauthorized"


def test_a_sign_in_lasts_thirty_days_and_holds_on_every_worker(make_app, clock):
    browser = Browser(make_app())
    browser.app = make_app()
    clock.advance(30 * DAY - 1)
    assert browser.get("/").status_code == 200
    clock.advance(2)
    assert browser.get("/").status_code == 401


def test_a_sign_in_is_not_a_key_or_a_ticket_and_cannot_be_edited(app):
    luis = Browser(app, app.key("agent", "Luis"))
    (token,) = luis.headers.values()
    app.error("/v1/check", key=token, status=401, conversation="3:42")
    assert sign_in(app, token).status_code == 401
    assert "not issued" in app.error("/v1/check", ticket=token)
    main = Browser(app).headers["X-Handoff-Sign-In"]
    for edited in (main.split(".")[0] + "." + token.split(".")[1], token[:-5], "é.é"):
        luis.headers = {"X-Handoff-Sign-In": edited}
        assert luis.get("/").status_code == 401


def test_a_post_from_another_site_has_nothing_to_ride_on(app):
    assert "Set-Cookie" not in sign_in(app, KEY).headers
    fields = {"conversation": "3:42", "epoch": 0}
    assert app.call("POST", "/console/take-over", None, data=fields).status_code == 401
    asked = app.call("OPTIONS", "/console/take-over", None, headers={"Origin": "http://b.test"})
    assert "Access-Control-Allow-Origin" not in asked.headers
    assert app.check()["ok"]


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({}, "'none'"),
        ({"CHATWOOT_URL": "http://rails:3000/"}, "http://rails:3000"),
        ({"CHATWOOT_URL": "https://me:secret@Chat.Shop.test:443/desk"}, "https://chat.shop.test"),
        ({"CHATWOOT_URL": "http://rails", "CHATWOOT_PUBLIC_URL": "https://c.test"}, "https://c.test"),
    ],
)  # fmt: skip
def test_only_the_configured_chatwoot_may_frame_it(make_app, settings, allowed):
    response = make_app(**settings).call("GET", "/", None)
    policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    assert policy.endswith(f"; frame-ancestors {allowed}")
    assert "unsafe" not in policy
    assert "secret" not in response.text


def test_pages_are_never_cached_and_every_file_comes_from_handoff(app):
    luis = Browser(app, app.key("agent", "Luis"))
    assert luis.get("/").headers["Cache-Control"] == "no-store"
    files = [a.get("src") or a["href"] for t, a in luis.page().tags if t in ("script", "link")]
    assert len(files) == 3
    for file in files:
        with app.call("GET", f"/{file}", None) as response:
            assert response.status_code == 200
