"""The console's pages and forms. tests/e2e/test_console.py has what needs a browser."""

import re

import pytest

from handoff.usecases import overview, retention
from storage.transaction import DAY
from tests.support import webhooks
from tests.support.console import HOSTILE, Chat, from_customer
from tests.support.pages import HERE, PAGES, Browser, Page


@pytest.fixture
def luis(app):
    return Browser(app, app.key("agent", "Luis"))


@pytest.fixture
def marta(app):
    return Chat(app, 42, "Marta Reyes").customer("Where is my order?")


# Forms


def test_an_agent_takes_over_under_their_own_name_and_no_other(app, luis, marta):
    assert luis.submit("take-over", owner="Ana")["error"]["code"] == "forbidden"
    assert luis.submit("take-over", ttl=7200)["ok"]
    state = app.check()
    assert (state["mode"], state["owner"], state["ttl"]) == ("human", "Luis", 7200)
    assert "You have this conversation" in luis.page()["state"]
    assert "take-over" not in luis.page().forms


def test_the_main_key_takes_over_under_the_name_that_is_typed(app, marta):
    app.lock(owner="Ana")
    assert Browser(app).submit("take-over", owner="Bea")["ok"]
    assert app.check()["owner"] == "Bea"


@pytest.mark.parametrize("form", ["take-over", "extend", "hand-back"])
def test_a_form_does_nothing_once_the_conversation_has_changed_hands(app, luis, form):
    app.lock(owner="Ana")
    page = luis.page()
    app.lock(owner="Bea", force=True)
    app.tick(60)
    before = app.check()
    answer = luis.submit(form, page)
    assert not answer["ok"]
    assert "changed hands" in answer["message"]
    assert app.check() == before


@pytest.mark.parametrize("form", ["take-over", "extend", "hand-back"])
def test_a_form_with_no_epoch_is_refused(luis, form):
    assert "`epoch` is missing" in luis.post(form, conversation="3:42").json["error"]["message"]


def test_the_owner_extends_by_choice_and_is_offered_nothing_shorter(app, luis):
    app.lock(owner="Luis", ttl=3 * 3600)
    assert luis.page()["extend-ttl"] == "to 8 hours from now to 2 days from now with no time limit"
    assert luis.submit("extend", ttl=28800)["ok"]
    assert app.check()["ttl"] == 28800


def test_a_colleague_extends_a_lease_without_taking_it(app, luis, marta):
    marta.agent("One moment.")
    app.tick(1000)
    assert luis.submit("extend")["ok"]
    state = app.check()
    assert (state["owner"], state["ttl"], state["epoch"]) == ("chatwoot:5", 1800, 1)


def test_a_hold_on_the_customers_address_is_shown_extended_and_handed_back(app, luis, marta):
    app.lock("+12025550142", owner="Luis")
    assert "Held as +1 202-555-0142" in luis.page()["state"]
    assert luis.submit("extend", ttl=7200)["ok"]
    assert app.check("+12025550142")["ttl"] == 7200
    assert luis.submit("hand-back")["ok"]
    assert app.check("+12025550142")["ok"]


def test_a_hand_back_gives_the_bot_the_summary_which_can_then_be_corrected(app, luis, marta):
    marta.agent("Refunded.")
    assert luis.submit("hand-back", summary="Refunded order 5512.")["ok"]
    assert app.check()["handback"]["summary"] == "Refunded order 5512."
    page = luis.page()
    assert "Handed back by Luis: the bot has it" in page["timeline"]
    assert "Refunded order 5512." in page["told"]
    assert luis.submit("hand-back", summary="Refunded order 5513.")["ok"]
    assert app.check()["handback"]["summary"] == "Refunded order 5513."


def test_a_hold_label_is_explained_and_cannot_be_handed_back(make_app):
    app = make_app(CHATWOOT_HOLD_LABELS="vip")
    app.chatwoot(webhooks.label_change, ["vip"])
    page = Browser(app).page()
    assert "vip keeps the bot silent until it is removed in Chatwoot" in page["state"]
    assert "Hand back" not in page["actions"]


@pytest.mark.parametrize(("outcome", "shown"), [("sent", "Bot sent"), ("failed", "Bot not sent")])
def test_an_uncertain_send_is_listed_until_a_person_settles_it(app, luis, marta, outcome, shown):
    marta.bot("It ships today.", "uncertain")
    assert "It ships today." in luis.page("/")["uncertain"]
    assert luis.submit("settle", outcome=outcome)["ok"]
    assert app.check()["unresolved_sends"] == []
    assert luis.page("/")["uncertain"] == ""
    assert f"{shown} " in luis.page()["timeline"]


# What the pages say


def test_a_send_in_flight_is_on_show_until_it_has_the_providers_id(app, luis, marta):
    marta.bot("It ships today.", None)
    assert "A message from the bot is on its way" in luis.page()["now"]
    luis.submit("take-over")
    page = luis.page()
    assert "The bot is stopped, but one message may still arrive." in page["state"]
    assert re.search("This text may still arrive .* It ships today.", page["now"])
    assert not any(form.startswith("settle") for form in page.forms)
    assert "Luis bot still sending" in luis.page("/")["held"]

    app.post("/v1/complete", ticket=marta.ticket, outcome="sent", provider_message_id="wamid.7")
    page = luis.page()
    assert "may still arrive" not in page["now"]
    assert "It ships today. Provider's id wamid.7" in page["timeline"]


def test_a_parting_message_that_is_still_to_come_is_announced(app, luis, marta):
    app.post("/v1/request", ticket=marta.ticket, reason="Wants a refund")
    state = luis.page()["state"]
    assert "may still send one parting message" in state
    assert "Why Wants a refund" in state


def test_the_timeline_tells_the_race_once_newest_first(app, luis, marta):
    marta.agent("I am on it.").bot("Please wait.").agent("Found it.")
    app.tick(1500)
    app.tick(300)
    told = re.sub(r" ?\d\d Jan \d\d:\d\d UTC", ";", luis.page()["items"])
    assert told == (
        "The lease ended: the bot has it; "
        "Alert; Ana Costa's hold on Marta Reyes (3:42) ends in 5 minutes; "
        "then the bot answers again. Reply or lock to keep it. "
        "Ana Costa; Found it. "
        "Reply stopped: a person had the conversation; Please wait. "
        "Ana Costa took over by replying; "
        "Ana Costa; I am on it. "
        "Customer; Where is my order?"
    )


def test_a_long_timeline_is_cut_at_one_point_in_time(app, luis, marta, monkeypatch):
    monkeypatch.setattr(overview, "TIMELINE", 3)
    marta.bot("The oldest reply.")
    for number in range(4):
        marta.customer(f"Message {number}")
    timeline = luis.page()["timeline"]
    assert re.findall(r"Message (\d)", timeline) == ["3", "2", "1"]
    assert "oldest reply" not in timeline
    assert "What came before" in timeline


def test_the_queue_puts_each_conversation_where_it_is_most_urgent(app, luis):
    Chat(app, 1, "Free").customer("hi")
    Chat(app, 2, "Second").customer("hi")
    Chat(app, 3, "First").customer("hi").call("request")
    Chat(app, 4, "Ending").customer("hi").call("lock", owner="Ana", ttl=200)
    Chat(app, 5, "Kept").customer("hi").call("lock", owner="Ana")
    Chat(app, 2, "Second").call("lock", owner="Ana", ttl=200).call("request")
    page = luis.page("/")
    names = {
        id: re.findall(r"(\w+) 3:\d", page[id]) for id in ("waiting", "expiring", "held", "newest")
    }
    assert names == {
        "waiting": ["First", "Second"],
        "expiring": ["Ending"],
        "held": ["Kept"],
        "newest": ["Free"],
    }
    assert page["tiles"] == "2 Waiting for a person 0 Uncertain sends 1 Expiring soon 1 Held"


def test_a_lease_that_has_run_out_is_not_listed_even_before_the_sweep(app, luis, clock):
    app.lock(ttl=10)
    clock.advance(20)
    page = luis.page("/")
    assert page["expiring"] + page["held"] == ""
    assert "Deadlines are not being swept" in page["stalled"]
    assert app.alert_types() == ["lease_expired"]


def test_a_long_list_is_paged_to_its_end(app, luis, monkeypatch):
    monkeypatch.setattr(overview, "PAGE", 2)
    for number in range(1, 6):
        app.lock(f"3:{number}")
    seen, path = [], "conversations?show=held"
    while path:
        page = luis.page(f"/{path}")
        seen += re.findall(r"3:(\d)", page["found"])
        path = next((a["href"] for _, a in page.tags if a.get("id") == "older"), None)
    assert seen == list("54321")


@pytest.mark.parametrize("typed", ["mar", "REYES marta", "3:42", "42", "0142", "%2B1 202 555 0142"])
def test_search_finds_a_customer_by_name_phone_or_id(app, luis, marta, typed):
    Chat(app, 7, "Tom Becker").customer("hi")
    found = luis.page(f"/conversations?q={typed}")["found"]
    assert "Marta Reyes 3:42" in found
    assert "Tom" not in found


def test_the_charts_count_each_day(app, luis, marta):
    marta.call("request").agent("Here.").bot("Stale.")
    app.tick(DAY)
    app.lock("3:1")
    app.lock("3:2")
    labels = [a["aria-label"] for _, a in luis.page("/").tags if a.get("role") == "img"]
    assert [label.split(", ")[-2:] for label in labels] == [
        ["1", "2"],
        ["1", "0"],
        ["9 seconds", "none"],
    ]


def test_the_first_page_says_what_to_connect_next(make_app, whatsapp):
    def next_step(app, path):
        tags = Browser(app).page(path).tags
        return [a["id"] for _, a in tags if a.get("aria-current") == "step"]

    assert next_step(make_app(), "/") == ["step-channel"]
    app = make_app(whatsapp)
    assert next_step(app, "/") == ["step-events"]
    assert "n8n/whatsapp-cloud-bot.json" in Browser(app).page("/")["step-events"]
    (event,) = app.event("whatsapp", webhooks.whatsapp_message)
    assert (next_step(app, "/"), next_step(app, "/setup")) == ([], ["step-gate"])
    app.post("/v1/send", ticket=event["ticket"], text="Hello")
    assert next_step(app, "/setup") == ["step-alerts"]


def test_an_agent_is_not_shown_the_setup(luis):
    assert "Nobody is waiting" in luis.page("/")["calm"]
    assert luis.get("/setup").status_code == 403


def test_alerts_are_listed_with_what_became_of_their_delivery(make_app, receiver):
    app = make_app(receiver)
    receiver.fail("500")
    app.request(reason="Refund")
    app.tick()
    assert re.search(
        "3:42 needs a person: Refund .* pending after 1 try", Browser(app).page("/alerts")["alerts"]
    )


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("/conversation?name=42", "ambiguous"),
        ("/conversation", "is missing"),
        ("/conversation?name[a]=1", "must be a name"),
        ("/conversations?show=all", "waiting, expiring"),
        ("/alerts?cursor=x", "cursor must be"),
        ("/conversations?q=%ff", "UTF-8"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(luis, path, says):
    response = luis.get(path)
    assert response.status_code == 400
    assert says in Page(response.text)["problem"]


def test_looking_at_an_unknown_conversation_stores_nothing(app, luis):
    assert "heard nothing of it" in luis.page(HERE + "&utm_source=chat")["state"]
    assert app.get("/v1/conversations")["items"] == []


def test_erased_text_is_gone_from_every_page(make_app):
    app = make_app(RETENTION_DAYS=1)
    marta = Chat(app, 42, "Marta").customer("Secret 1").bot("Secret 2", "uncertain")
    marta.agent("Secret 3").bot("Secret 4").call("release", summary="Secret 5")
    app.tick(2 * DAY)
    retention.erase_old_text(app.service)
    browser = Browser(app)
    assert not [path for path in PAGES if "Secret" in browser.get(path).text]
    assert "The text has been erased." in browser.page()["timeline"]


def test_what_people_write_stays_text_on_every_page(app):
    browser = Browser(app, app.key("workflow", HOSTILE))
    text = f"\u202e{HOSTILE}"
    ticket = app.chatwoot(from_customer, text, name=f"Marta {text}")["ticket"]
    app.post("/v1/claim", ticket=ticket, text=text, intent_id='"><img/src=x>')
    app.tick(60)
    app.lock(owner=HOSTILE, reason=text, ttl=100)
    app.request(reason=text)
    app.post("/v1/claim", ticket=ticket, text=text)
    app.lock('x:"><img/src=x>')
    for path in [*PAGES, f"/conversations?q={HOSTILE}", f"/conversation?name={HOSTILE}"]:
        html = browser.get(path).text
        sources = [a.get("src") for tag, a in Page(html).tags if tag in ("img", "script")]
        assert sources == ["static/console.js", "static/icon.svg"], path
        assert "\u202e" not in html
    assert HOSTILE in browser.page()["timeline"]
    assert browser.submit("extend", ttl=7200)["ok"]


def test_a_huge_message_does_not_make_a_huge_page(luis, marta):
    marta.customer("x" * 140_000)
    assert max(len(luis.get(path).text) for path in ("/", HERE)) < 20_000
