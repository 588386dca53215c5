"""A browser for the console, and a shop's fortnight to look at in it.

`python -m tests.support.console docs/images/console.png` retakes the README's screenshot.
"""

import logging
import random
import shutil
import sys
import tempfile
import time
from contextlib import closing, contextmanager

from tests.support.app import App
from tests.support.server import Server
from tests.support.stores import Clock
from tests.support.webhooks import agent_reply, chatwoot

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7*7 }}\'"'


@contextmanager
def chromium(*arguments, profile=None):
    """A browser, or with `profile` the one context of a browser that keeps its settings there."""
    from playwright.sync_api import sync_playwright

    options = {"executable_path": shutil.which("chromium"), "args": arguments}
    assert options["executable_path"], "Chromium is not on PATH. Run tests/e2e/install.sh."
    with sync_playwright() as playwright:
        if profile:
            browser = playwright.chromium.launch_persistent_context(profile, **options)
        else:
            browser = playwright.chromium.launch(**options)
        with closing(browser):
            yield browser


def from_customer(text, *, name, conversation=42, **options):
    body = chatwoot(
        "01", text=text, conversation=conversation, phone=f"+120255501{conversation:02}", **options
    )
    body["sender"]["name"] = body["conversation"]["meta"]["sender"]["name"] = name
    return body


class Chat:
    """One Chatwoot conversation, in which each step takes a little time."""

    def __init__(self, app, number, name):
        self.app, self.number, self.name = app, number, name

    def customer(self, text):
        self.app.tick(20, deliver=False)
        answer = self.app.chatwoot(from_customer, text, name=self.name, conversation=self.number)
        self.ticket = answer.get("ticket")
        return self

    def bot(self, text, outcome="sent"):
        self.app.tick(4, deliver=False)
        if self.app.post("/v1/claim", ticket=self.ticket, text=text)["ok"] and outcome:
            sent = {"provider_message_id": int(self.app.clock.now) % 10**5}
            fields = sent if outcome == "sent" else {}
            self.app.post("/v1/complete", ticket=self.ticket, outcome=outcome, **fields)
        return self

    def agent(self, text):
        self.app.tick(9, deliver=False)
        phone = f"+120255501{self.number:02}"
        body = agent_reply(text, conversation=self.number, phone=phone, at=self.app.clock.now)
        body["conversation"]["meta"]["sender"]["name"] = self.name
        self.app.chatwoot(body)
        return self

    def call(self, command, **fields):
        self.app.tick(3, deliver=False)
        self.app.post(f"/v1/{command}", conversation=f"3:{self.number}", **fields)
        return self


def fortnight(directory):
    """Fills a store, up to the present moment."""
    clock, dice, now = Clock(), random.Random(3), time.time()
    clock.now = now - 14 * 86400
    with closing(App(directory, clock)) as app:
        for day in range(13, -1, -1):
            clock.advance(now - day * 86400 - 3 * 3600 - clock.now)
            for _ in range(dice.randint(2, 7)):
                chat = Chat(app, 10, "Omar Haddad").customer("Is my bike ready?")
                chat.call("request")
                app.tick(dice.randint(20, 260), deliver=False)
                chat.agent("It is. We are open until six.")
                if dice.random() < 0.45:
                    chat.bot("Let me check.")
                chat.call("release")
        clock.advance(now - 28 * 60 - clock.now)
        Chat(app, 35, "Tom Becker").customer("Can I swap the frame size?").agent("Yes, of course.")
        Chat(app, 37, "Priya Nair").call("lock", owner="Luis", ttl=-1, reason="Trade account")
        Chat(app, 37, "Priya Nair").customer("I will send the purchase order tomorrow.")
        clock.advance(now - 12 * 60 - clock.now)
        chat = Chat(app, 38, "João Pereira").customer("Fui cobrado duas vezes. Podem ajudar?")
        chat.call("request", reason="Charged twice")
        chat = Chat(app, 39, "Lena Fischer").customer("When does my order ship?")
        chat.bot("It leaves our workshop on Thursday.", "uncertain")
        Chat(app, 40, "Sam Okafor").customer("Are you open on Sunday?").bot("From ten to four.")
        clock.advance(now - 4 * 60 - clock.now)
        chat = Chat(app, 41, "Yuki Tanaka").customer("I would like to speak to someone, please.")
        chat.call("request", reason="Asked for a person")
        chat = Chat(app, 42, "Marta Reyes").customer("Hi, my order 5512 came today.")
        chat.bot("Good to hear! Is there anything I can help with?")
        chat.customer("The front wheel is bent. I need it for a race on Saturday.")
        chat.agent("So sorry, Marta. I am sending a new wheel by courier today.")
        chat.bot("You can return any item within 30 days using our returns form.")
        chat.customer("That is great, thank you Ana!")
        return app.key("agent", "Luis")


def screenshot(path):
    with tempfile.TemporaryDirectory() as directory, chromium() as browser:
        server = Server(directory)
        key = fortnight(server.data)
        with server:
            page = browser.new_page(
                viewport={"width": 1100, "height": 764}, device_scale_factor=1.5
            )
            page.goto(f"{server.url}/conversation?name=3:42#key={key}")
            page.wait_for_selector("#timeline")
            page.screenshot(path=path)


if __name__ == "__main__":
    logging.disable()
    screenshot(sys.argv[1])
