"""The console in Chromium, against the real server: on its own, and in Chatwoot's frame."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.console import HOSTILE, chromium, fortnight, from_customer
from tests.support.pages import HERE, PAGES
from tests.support.server import KEY, Server, until

expect.set_options(timeout=30_000)

# Each name is a site of its own on plain http, as on a LAN. Nothing else resolves.
LOOPBACK = ("--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND")
NO_THIRD_PARTY_COOKIES = {"profile": {"cookie_controls_mode": 1}}
# Playwright turns off storage partitioning, and with it a frame's storage. This is Chromium's own.
AS_SHIPPED = "--disable-features=HttpsUpgrades"
DASHBOARD = """<!doctype html><title>Dashboard</title>
<iframe src="%s" width="700" height="900"></iframe>
<script>
  const frame = document.querySelector("iframe");
  const context = {
    conversation: {id: 42, account_id: 3, inbox_id: 1, status: "open"},
    contact: {name: "Marta Reyes"},
    currentAgent: {id: 5, name: "Ana Costa", email: "ana@example.com"},
    theme: "dark",
  };
  const tell = () =>
    frame.contentWindow.postMessage(JSON.stringify({event: "appContext", data: context}), "*");
  frame.onload = tell;
  onmessage = (event) => event.data === "chatwoot-dashboard-app:fetch-info" && tell();
</script>"""


class Dashboard(BaseHTTPRequestHandler):
    """Plays Chatwoot's own page, with the console as a Dashboard App."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write((DASHBOARD % self.server.app_url).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def dashboard():
    with ThreadingHTTPServer(("127.0.0.1", 0), Dashboard) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        site.url = f"http://chatwoot.test:{site.server_port}"
        yield site
        site.shutdown()


@pytest.fixture
def server(tmp_path, chatwoot, dashboard):
    settings = chatwoot.settings | {"CHATWOOT_PUBLIC_URL": dashboard.url, "SEND_TIMEOUT": 120}
    with Server(tmp_path, **settings) as started:
        started.site = dashboard.app_url = f"http://handoff.test:{started.port}"
        yield started


@pytest.fixture
def key(server):
    return server.cli("key", "add", "Luis", "--role", "agent").stdout.strip()


@contextmanager
def new_page(profile, *arguments):
    """Fails on any script error, and on anything that the content security policy had to stop."""
    (profile / "Default").mkdir(parents=True)
    (profile / "Default" / "Preferences").write_text(json.dumps(NO_THIRD_PARTY_COOKIES))
    with chromium(*LOOPBACK, *arguments, profile=profile) as context:
        page, problems = context.pages[0], []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: "-src" in line.text and problems.append(line.text))
        yield page
        assert problems == []


@pytest.fixture
def page(tmp_path):
    with new_page(tmp_path / "profile") as opened:
        yield opened


@pytest.fixture
def console(page, server, key):
    """Signed in, on Marta's conversation."""
    customer_writes(server)
    page.goto(f"{server.site}{HERE}#key={key}")
    expect(page.locator("#state")).to_be_visible()
    return page


def customer_writes(server, text="Where is my order?", name="Marta Reyes"):
    return server.post("/v1/events/chatwoot", from_customer(text, name=name)).get("ticket")


def state(server):
    return server.post("/v1/check", conversation="3:42")


def press(console, name):
    console.get_by_role("button", name=name, exact=True).click()


def sign_in(console, key):
    console.get_by_label("Your key").fill(key)
    press(console, "Sign in")


def work_a_conversation(console, server, chatwoot):
    """An uncertain send, a takeover during a send in flight, and a hand-back."""
    expect(console.locator("#state")).to_contain_text("The bot has this conversation")
    chatwoot.fail("drop")
    sent = server.post("/v1/send", ticket=customer_writes(server), text="Let me look.")
    assert sent["reason"] == "send_uncertain"
    expect(console.locator(".unresolved")).to_contain_text("Let me look.")
    press(console, "Delivered")
    expect(console.locator("#timeline")).to_contain_text("confirmed as delivered by Luis")
    assert state(server)["unresolved_sends"] == []

    answer = threading.Event()
    chatwoot.on_delivery = lambda _: answer.wait(60)
    ticket = customer_writes(server, "Hello?")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(server.post, "/v1/send", ticket=ticket, text="It ships today.")
        expect(console.locator(".unresolved")).to_contain_text("is on its way")
        press(console, "Take over")
        expect(console.locator(".unresolved")).to_contain_text("This text may still arrive")
        expect(console.locator(".unresolved")).to_contain_text("It ships today.")
        assert (state(server)["mode"], state(server)["owner"]) == ("handoff_pending", "Luis")
        answer.set()
    provider_id = sending.result()["intent"]["provider_message_id"]
    expect(console.locator("#state")).to_contain_text("You have this conversation")
    expect(console.locator("#timeline")).to_contain_text(f"Provider's id {provider_id}")

    assert not server.post("/v1/send", ticket=ticket, part=2, text="Anything else?")["ok"]
    expect(console.locator(".refused")).to_contain_text("Anything else?")
    console.get_by_label("How long, from now").select_option("7200")
    press(console, "Extend")
    expect(console.get_by_role("timer")).to_contain_text("1 h 59 min")

    console.get_by_label("Summary for the bot").fill("Sent a new wheel.\nNothing is open.")
    press(console, "Hand back to the bot")
    expect(console.locator("#state")).to_contain_text("The bot has this conversation")
    assert state(server)["handback"]["summary"] == "Sent a new wheel.\nNothing is open."
    assert chatwoot.texts == ["Let me look.", "It ships today."]


def test_an_agent_signs_in_finds_a_customer_and_works_the_conversation(page, server, key, chatwoot):
    customer_writes(server)
    page.goto(server.site)
    sign_in(page, "wrong")
    expect(page.locator("#refused")).to_contain_text("not one of this Handoff's keys")
    sign_in(page, key)
    page.get_by_role("link", name="Marta Reyes").click()
    work_a_conversation(page, server, chatwoot)
    page.go_back()
    expect(page.locator("#tiles")).to_be_visible()


def test_the_same_inside_chatwoot_with_cookies_blocked(tmp_path, server, key, chatwoot, dashboard):
    customer_writes(server)
    with new_page(tmp_path / "profile", AS_SHIPPED) as page:
        page.goto(dashboard.url)
        frame = page.frame_locator("iframe")
        # The context names an agent, and that opens nothing.
        expect(frame.get_by_label("Your key")).to_be_visible()
        expect(frame.locator("body")).not_to_contain_text("Marta")
        steps_back = page.evaluate("history.length")
        sign_in(frame, key)
        expect(frame.locator("html")).to_have_css("color-scheme", "dark")
        work_a_conversation(frame, server, chatwoot)

        frame.get_by_role("link", name="Queue").click()
        expect(frame.locator("#tiles")).to_be_visible()
        frame.get_by_role("link", name="Conversation", exact=True).click()
        expect(frame.locator("#customer")).to_contain_text("Marta Reyes")
        assert page.evaluate("history.length") == steps_back

        page.reload()
        expect(frame.locator("#customer")).to_contain_text("Marta Reyes")


def test_a_frame_that_is_denied_all_storage_can_still_sign_in(page, server, key, dashboard):
    page.goto(dashboard.url)
    frame = page.frame_locator("iframe")
    sign_in(frame, key)
    press(frame, "Take over")
    expect(frame.locator("#state")).to_contain_text("You have this conversation")
    denied = "() => { try { localStorage } catch { return true } }"
    assert frame.locator("html").evaluate(denied)


def test_no_other_site_can_frame_it_steer_it_or_post_to_it(console, server, dashboard):
    other = console.context.new_page()
    with other.expect_console_message(lambda line: "frame-ancestors" in line.text):
        other.goto(dashboard.url.replace("chatwoot", "other"))
    other.evaluate(
        """url => fetch(url, {method: "POST", mode: "no-cors", credentials: "include",
                              body: new URLSearchParams({conversation: "3:42", epoch: 0})})""",
        f"{server.site}/console/take-over",
    )
    assert state(server)["mode"] == "bot"

    context = {"event": "appContext", "data": {"conversation": {"id": 7, "account_id": 3}}}
    console.evaluate("text => postMessage(text, '*')", json.dumps(context))
    customer_writes(server, "Still here")
    expect(console.locator("#timeline")).to_contain_text("Still here")
    assert console.url == server.site + HERE


def test_a_link_signs_in_and_the_key_is_kept_nowhere(console, server, key):
    assert console.url == server.site + HERE
    assert key not in console.evaluate("JSON.stringify(localStorage)") + server.log
    console.reload()
    press(console, "Sign out")
    expect(console.locator("body")).not_to_contain_text("Marta")
    console.reload()
    expect(console.get_by_label("Your key")).to_be_focused()


def test_removing_the_key_closes_an_open_console(console, server):
    server.cli("key", "remove", "Luis")
    expect(console.locator("#refused")).to_contain_text("Your sign-in has ended")
    expect(console.locator("#state")).to_be_hidden()


def test_a_refresh_leaves_typing_focus_and_choices_alone(console, server):
    server.post("/v1/lock", conversation="3:42", owner="Luis", ttl=600)
    console.get_by_label("How long, from now").select_option("28800")
    summary = console.get_by_label("Summary for the bot")
    summary.press_sequentially("Sent wheel")
    for _ in "wheel":
        summary.press("ArrowLeft")
    customer_writes(server, "Thank you")
    server.post("/v1/request", conversation="3:42", reason="One more thing")
    expect(console.locator("#state")).to_contain_text("One more thing")
    console.keyboard.type("a new ")
    expect(summary).to_have_value("Sent a new wheel")
    expect(console.get_by_label("How long, from now")).to_have_value("28800")


def test_a_half_written_summary_keeps_its_epoch_and_its_text(console, server):
    press(console, "Take over")
    console.get_by_label("Summary for the bot").fill("All settled.")
    server.post("/v1/lock", conversation="3:42", owner="Ana", force=True)
    expect(console.locator("#state")).to_contain_text("Ana has this conversation")
    expect(console.locator("#stale")).to_be_visible()
    press(console, "Hand back to the bot")
    expect(console.locator("#notice")).to_contain_text("Nothing was changed")
    assert state(server)["owner"] == "Ana"
    expect(console.locator("#stale")).to_be_hidden()

    server.post("/v1/release", conversation="3:42")
    press(console, "Go on from how it is now")
    press(console, "Save the summary")
    until(lambda: state(server)["handback"]["summary"] == "All settled.")


def test_a_takeover_that_was_being_set_up_does_not_displace_whoever_came_first(console, server):
    console.get_by_label("How long").select_option("7200")
    server.post("/v1/lock", conversation="3:42", owner="Ana")
    expect(console.locator("#stale")).to_be_visible()
    press(console, "Take over")
    expect(console.locator("#notice")).to_contain_text("Nothing was changed")
    assert state(server)["owner"] == "Ana"


def test_a_summary_that_is_refused_is_not_lost(console, server):
    press(console, "Take over")
    summary = console.get_by_label("Summary for the bot")
    summary.fill("x" * 2001)
    press(console, "Hand back to the bot")
    expect(console.locator("#notice")).to_contain_text("up to 2000 characters")
    expect(summary).to_have_value("x" * 2001)
    assert state(server)["owner"] == "Luis"


def test_it_can_be_worked_by_keyboard_alone(console, server):
    def tab_to(selector):
        target = console.locator(selector).first
        expect(target).to_be_visible()
        for _ in range(10):
            console.keyboard.press("Tab")
            if target.evaluate("element => element.matches(':focus-visible')"):
                return
        pytest.fail(f"Tab does not reach {selector}")

    console.keyboard.type("/mart\n")
    tab_to(".row:has-text('3:42')")
    console.keyboard.press("Enter")
    tab_to("#take-over-button")
    console.keyboard.press("Enter")
    expect(console.locator("#state")).to_contain_text("You have")
    tab_to("#summary")
    console.keyboard.type("Paid 1/2")
    tab_to("#hand-back-button")
    console.keyboard.press("Enter")
    expect(console.locator("#state")).to_contain_text("The bot has")
    assert state(server)["handback"]["summary"] == "Paid 1/2"


def test_it_says_when_it_is_out_of_date_and_recovers(console, server):
    server.kill()
    expect(console.locator("#offline")).to_be_visible()
    server.start()
    customer_writes(server, "Anyone there?")
    expect(console.locator("#timeline")).to_contain_text("Anyone there?")
    expect(console.locator("#offline")).to_be_hidden()


def test_the_countdown_follows_the_servers_clock(page, server):
    page.clock.install(time=0)
    server.post("/v1/lock", conversation="3:42", ttl=5 * 3600 + 50 * 60)
    page.goto(f"{server.site}{HERE}#key={KEY}")
    expect(page.get_by_role("timer")).to_contain_text("5 h 4")


def test_it_works_under_a_path_behind_an_https_proxy(page, server):
    def proxy(route):
        path = route.request.url.removeprefix("https://shop.test/handoff")
        route.fulfill(response=route.fetch(url=server.url + path))

    page.route("https://shop.test/handoff/**", proxy)
    page.goto(f"https://shop.test/handoff/#key={KEY}")
    expect(page.locator("[data-address]")).to_have_text("https://shop.test/handoff/")
    customer_writes(server)
    page.get_by_role("link", name="Marta Reyes").click()
    page.get_by_label("Your name").fill("Bea")
    press(page, "Take over")
    expect(page.locator("#state")).to_contain_text("Bea has this conversation")
    page.unroute_all(behavior="ignoreErrors")


def test_no_page_is_wider_than_a_small_phone_whatever_customers_write(page, tmp_path):
    server = Server(tmp_path)
    fortnight(server.data)
    with server:
        for text in (HOSTILE, "W" * 5000, "مرحبا، أين طلبي؟"):
            customer_writes(server, text, name=f"Marta {HOSTILE}{'W' * 200}")
        server.post("/v1/lock", conversation="3:42", owner="W" * 200, reason="W" * 900, force=True)
        server.post("/v1/request", conversation="x:" + "W" * 200)
        page.set_viewport_size({"width": 320, "height": 640})
        for path in [*PAGES, "/conversation?name=x:" + "W" * 200, HERE]:
            page.goto(f"http://handoff.test:{server.port}{path}#key={KEY}")
            expect(page.locator("#main")).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= 320, path
        expect(page.locator("blockquote", has_text="<script>")).to_have_text(HOSTILE)
        expect(page.locator("blockquote", has_text="مرحبا")).to_have_css("direction", "rtl")
