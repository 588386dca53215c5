"""The customer's messages: inputs, duplicates, bursts and dry runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from handoff import waits
from handoff.usecases import events
from tests.support import webhooks
from tests.support.server import until
from tests.support.webhooks import PHONE, bot_reply, customer_message, whatsapp_message


@pytest.fixture
def app(make_app, chatwoot, whatsapp):
    return make_app(chatwoot, whatsapp)


@pytest.fixture
def write(app, clock):
    def write(text="Hi", **options):
        clock.advance(1)
        return app.chatwoot(customer_message, text, **options)

    return write


def send(app, answer, text="Reply"):
    return app.post("/v1/send", ticket=answer["ticket"], text=text)


def test_a_superseded_job_loses_nothing(app, write, chatwoot):
    send(app, write("one"))
    second, third = write("two"), write("three")
    assert (send(app, second)["reason"], third["text"]) == ("superseded", "two\nthree")
    assert (third["revision"], third["epoch"], len(chatwoot.texts)) == (3, 0, 1)


def test_nor_does_the_very_first_job_which_had_not_shown_that_it_uses_the_gate(app, write):
    first, second = write("one"), write("two")
    assert send(app, first)["reason"] == "superseded"
    send(app, second)
    assert write("three")["text"] == "one\nthree"


@pytest.mark.parametrize("query", ["filter=true", "filter=true&wait=0.001"])
def test_with_filter_even_the_very_first_jobs_messages_go_to_the_next(app, write, query):
    first, second = write("one", query=query), write("two", query=query)
    assert (send(app, first)["reason"], second["text"]) == ("superseded", "one\ntwo")
    assert send(app, second)["ok"]
    assert write("three", query=query)["text"] == "three"


def test_filter_alone_does_not_show_the_gate_where_handoff_cannot_send(make_app):
    app = make_app()
    said = [app.chatwoot(customer_message, text, query="filter=true") for text in ("one", "two")]
    assert [answer["text"] for answer in said] == ["one", "two"]


def test_inputs_are_the_newest_twenty_in_their_own_order(app, write, clock):
    send(app, write())
    for number in range(25):
        write(str(number))
    answer = write("late", at=clock.now - 0.5)
    assert [m["text"] for m in answer["inputs"]] == [*map(str, range(6, 24)), "late", "24"]
    send(app, answer)
    assert write("next")["text"] == "next"


def test_someone_who_never_uses_the_gate_gets_each_message_once(write):
    assert [write(text)["text"] for text in ("one", "two")] == ["one", "two"]


def test_a_bots_own_message_answers_what_came_before_it(app, write, clock):
    app.chatwoot(bot_reply)
    write("one")
    assert write("two")["text"] == "one\ntwo"
    app.chatwoot(bot_reply, at=clock.now - 0.5)
    assert write("three")["text"] == "two\nthree"


def test_a_repeat_gets_no_ticket_and_raises_no_revision(write):
    write(id=7)
    again = write(id=7)
    assert (again["reason"], again["revision"], "ticket" in again) == ("duplicate", 1, False)


def test_a_delivery_under_an_events_key_does_not_use_the_ticket_up(app, write):
    write(id=7, key=app.key("events"))
    answer = write(id=7)
    assert (answer["ok"], answer["revision"]) == (True, 1)
    assert write(id=7)["reason"] == "duplicate"


def test_what_is_not_for_the_bot_leaves_the_running_job_alone(app, write, clock):
    job = write()
    assert write(at=clock.now - 3601)["reason"] == "too_old"
    assert write(content_attributes={"is_reaction": True})["reason"] == "not_for_bot"
    assert write(event="message_updated")["reason"] == "not_for_bot"
    assert send(app, job)["ok"]


def test_other_inboxes_are_not_for_the_bot(app, write):
    assert write(query="inboxes=1,4")["reason"] == "not_for_bot"
    assert write(query="inboxes=1, 7")["ok"]
    app.tick(0)
    assert app.chatwoot(webhooks.agent_reply, query="inboxes=1")["mode"] == "human"


def test_filter_turns_a_no_into_no_items(write):
    assert write(id=7, query="filter=true")["ok"]
    assert write(id=7, query="filter=true") == []


def test_a_voice_note_is_an_input_with_what_fetches_it(app, clock):
    body = webhooks.chatwoot("02", at=clock.now)
    (file,) = body["attachments"]
    file["transcribed_text"] = ""
    answer = app.chatwoot(body)
    assert (answer["text"], answer["inputs"][0]["attachments"][0]["url"]) == (
        "[audio]",
        file["data_url"],
    )
    file["transcribed_text"] = "Are you open?"
    assert app.chatwoot(body | {"id": 1})["text"] == "Are you open?"


@pytest.mark.parametrize("first", ["chatwoot", "whatsapp"])
def test_one_message_seen_through_two_channels_counts_once(app, first):
    seen = {
        "chatwoot": lambda: app.chatwoot(customer_message, source_id="wamid.1"),
        "whatsapp": lambda: app.event("whatsapp", whatsapp_message, id="wamid.1")[0],
    }
    job = seen.pop(first)()
    assert seen.popitem()[1]()["reason"] == "duplicate"
    assert app.check(PHONE)["revision"] == 1
    assert send(app, job)["ok"]


def test_a_dry_run_treats_the_message_as_new_and_leaves_no_trace(app, write, chatwoot, clock):
    real = write("pinned", id=7)
    before = app.history()
    clock.advance(7200)
    answer = write("pinned", id=7, at=clock.now - 7200, query="dry_run=true&wait=60")
    assert (answer["ok"], answer["text"], answer["dry_run"]) == (True, "pinned", True)
    rehearsal = app.post("/v1/send", ticket=answer["ticket"], text="Hi", request_human="x")
    assert (rehearsal["ok"], rehearsal["reason"]) == (False, "dry_run")
    assert app.post("/v1/claim", ticket=answer["ticket"], text="Hi")["ok"] is False
    assert app.chatwoot(webhooks.agent_reply, query="dry_run=true")["mode"] == "human"
    assert (app.history(), app.alerts(), chatwoot.requests) == (before, [], [])
    assert send(app, real)["ok"]


@pytest.fixture
def waiting(app, write):
    """Starts a call that would wait for a minute, and returns once it is waiting."""
    with ThreadPoolExecutor() as pool:

        def start(text, conversation=42, **options):
            job = pool.submit(write, text, conversation=conversation, query="wait=60", **options)
            until(lambda: f"3:{conversation}" in app.service.waits.conversations() or job.done())
            return job

        yield start
        app.service.stop()


def test_a_burst_gets_one_ticket_for_all_its_messages(write, waiting):
    for text in ("one", "two"):
        earlier = waiting(text)
        write(at=0.1)  # too old, so it ends no wait
        assert not earlier.done()
        later = write(text.upper(), query="wait=0.01")
        assert earlier.result(10)["reason"] == "superseded"
        assert later["text"] == f"{text}\n{text.upper()}"


def test_a_duplicate_neither_waits_nor_ends_the_wait(app, write, waiting):
    job = waiting("one", id=7)
    assert write("one", id=7, query="wait=60")["reason"] == "duplicate"
    assert not job.done()
    app.service.stop()
    assert job.result(10)["ok"]


def test_the_ticket_is_taken_only_after_the_wait(app, waiting):
    job = waiting("one")
    app.lock()
    app.service.stop()
    assert job.result(10)["reason"] == "human_owns"


def test_a_message_to_another_process_ends_the_wait(app, make_app, waiting):
    job = waiting("one")
    assert make_app().chatwoot(customer_message, "two")["text"] == "one\ntwo"
    events.wake_superseded(app.service)
    assert job.result(10)["reason"] == "superseded"


def test_a_wait_counts_from_when_the_call_arrived(monkeypatch):
    left = []
    monkeypatch.setattr(waits.time, "monotonic", lambda: 101.5)
    monkeypatch.setattr(waits.threading.Event, "wait", lambda _, seconds: left.append(seconds))
    waits.Waits().wait([waits.Waiting("3:42", 1, "3:42/7", 2)], arrived=100)
    assert left == [0.5]


def test_past_the_limit_a_call_answers_without_waiting(waiting, monkeypatch):
    monkeypatch.setattr(waits, "MOST_WAITING", 1)
    waiting("one")
    assert waiting("two", conversation=43).result(10)["ok"]


def test_any_other_channel_follows_the_same_rules(app, clock):
    def event(message_id, author, **fields):
        clock.advance(1)
        body = {"conversation": "telegram:5", "message_id": message_id, "author": author}
        return app.post("/v1/events/message", body | fields)

    ticket = event(1, "customer", text="Hi")["ticket"]
    assert event(1, "customer")["reason"] == "duplicate"
    assert event(1, "customer", conversation="telegram:6")["ok"]
    assert app.post("/v1/claim", ticket=ticket, text="Hello")["ok"]
    assert event(2, "human", text="Hello")["mode"] == "bot"  # our own, come back
    assert event(3, "automation")["mode"] == "bot"
    assert event(4, "human", owner="ana", text="Ana here")["owner"] == "ana"
    assert event(5, "customer")["reason"] == "human_owns"


def test_a_follow_up_does_not_swallow_a_message_that_is_waiting(app, waiting):
    job = waiting("Where is it?")
    assert send(app, app.check(), "Your order has shipped.")["ok"]
    app.service.stop()
    assert job.result(10)["text"] == "Where is it?"


def test_a_follow_up_to_one_customer_changes_nothing_for_the_others(app, write):
    write(conversation=43, phone="+12025550199")
    send(app, app.check("3:43"))
    assert [write(text)["text"] for text in ("one", "two")] == ["one", "two"]
