"""Evolution's webhooks, and telling our own echo from a person."""

import pytest

from tests.support import webhooks
from tests.support.webhooks import PHONE, evolution_message, evolution_phone_reply, evolution_send


@pytest.fixture
def app(make_app, evolution):
    return make_app(evolution)


@pytest.fixture
def event(app):
    return lambda build, *args, **options: app.event("evolution", build, *args, **options)


@pytest.fixture
def reply(app, event):
    ticket = event(evolution_message)["ticket"]
    return lambda text="It is *ready*.": app.post("/v1/send", ticket=ticket, text=text)


def test_a_message_typed_on_the_phone_takes_over_in_a_chat_never_seen(app, event):
    answer = event(evolution_phone_reply)
    assert (answer["author"], answer["owner"], answer["ok"]) == ("human", "phone", False)
    assert event(evolution_message)["reason"] == "human_owns"


def test_a_send_through_the_api_does_not(event):
    answer = event(evolution_send, "From another node")
    assert (answer["author"], answer["mode"]) == ("bot", "bot")


ECHOES = {
    "send.message": lambda app, d: app.event("evolution", evolution_send, d.text, id=d.id),
    "upsert": lambda app, d: app.event("evolution", evolution_phone_reply, d.text, id=d.id),
    "Chatwoot": lambda app, d: app.chatwoot(
        webhooks.chatwoot, "17", text="It is **ready**.", phone=PHONE, source_id=f"WAID:{d.id}"
    ),
}


@pytest.mark.parametrize("way", ECHOES)
@pytest.mark.parametrize("early", [False, True], ids=["after the answer", "before it"])
def test_the_gates_own_send_never_takes_over(app, reply, evolution, way, early):
    if early:
        evolution.on_delivery = lambda delivery: ECHOES[way](app, delivery)
    assert reply()["ok"]
    for echo in ECHOES.values():
        answer = echo(app, evolution.deliveries[0])
        assert (answer["author"], answer["mode"], answer["epoch"]) == ("bot", "bot", 0)


def test_an_echo_settles_a_send_whose_answer_was_lost(app, reply, evolution):
    evolution.fail("drop")
    assert reply()["reason"] == "send_uncertain"
    ECHOES["upsert"](app, evolution.deliveries[0])
    assert reply()["intent"]["provider_message_id"] == evolution.deliveries[0].id


def test_an_echo_does_not_renew_a_lease(app, reply, evolution, clock):
    reply()
    app.lock(PHONE)
    clock.advance(10)
    assert ECHOES["upsert"](app, evolution.deliveries[0])["ttl"] == 1790


def test_a_persons_different_message_during_a_send_takes_over(event, reply, evolution):
    during = []
    evolution.on_delivery = lambda _: during.append(event(evolution_phone_reply))
    answer = reply()
    assert (during[0]["mode"], answer["ok"], answer["mode"]) == ("handoff_pending", True, "human")


@pytest.mark.parametrize("phone", [PHONE, "+12025550199"], ids=["this chat", "another"])
def test_a_person_who_types_the_bots_words_takes_over(event, reply, phone):
    reply("Ok")
    assert event(evolution_phone_reply, "Ok", phone=phone)["mode"] == "human"


def test_an_old_uncertain_send_explains_no_message(event, reply, evolution, clock):
    evolution.fail("reset")
    reply("Ok")
    clock.advance(600)
    assert event(evolution_phone_reply, "Ok")["mode"] == "human"


@pytest.mark.parametrize("from_me", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"phone": "120363000000000001@g.us"},
        {"phone": "status@broadcast"},
        {"instance": "another"},
        {"event": "messages.edited"},
        {"event": "connection.update"},
        {"message": {"reactionMessage": {"text": "+1"}}},
        {"message": {"protocolMessage": {"type": "REVOKE"}}},
    ],
)
def test_what_is_not_a_message_here_changes_nothing(app, event, options, from_me):
    assert event(evolution_message, from_me=from_me, **options)["reason"] == "not_for_bot"
    answer = app.check(PHONE)
    assert (answer["ok"], answer["revision"]) == (True, 0)


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"extendedTextMessage": {"text": "See this"}}, "See this"),
        ({"ephemeralMessage": {"message": {"conversation": "Gone soon"}}}, "Gone soon"),
        ({"audioMessage": {"mimetype": "audio/ogg"}}, "[audio]"),
        ({"audioMessage": {}, "speechToText": "Are you open?"}, "Are you open?"),
        ({"imageMessage": {"caption": "This part"}, "messageContextInfo": {}}, "[image] This part"),
        ({"buttonsResponseMessage": {"selectedDisplayText": "Yes"}}, "Yes"),
        ({"somethingNewMessage": [1]}, "[somethingNew]"),
    ],
)
def test_every_kind_of_message_has_a_text(event, message, text):
    assert event(evolution_message, message=message)["text"] == text


@pytest.mark.sqlite_only
def test_inline_media_fits_and_neither_it_nor_the_key_is_kept(app, event, caplog):
    message = {"videoMessage": {"mimetype": "video/mp4"}, "base64": "QUJD" * 5_500_000}
    answer = event(evolution_message, id="3A1", message=message)
    assert answer["inputs"][0]["attachments"] == [
        {"type": "video", "id": "3A1", "mime_type": "video/mp4"}
    ]
    kept = b"".join(path.read_bytes() for path in app.settings.database.parent.iterdir())
    assert b"QUJDQUJD" not in kept
    assert webhooks.EVOLUTION_KEY.encode() not in kept + caplog.text.encode()


@pytest.mark.parametrize("wanted", [False, True])
def test_a_takeover_by_our_echo_under_an_unlinked_name_is_undone(
    app, event, reply, evolution, wanted
):
    lid = "123456789012345@lid"
    if wanted:
        app.request(lid)
    app.clock.advance(2)
    evolution.on_delivery = lambda sent: event(
        evolution_phone_reply, sent.text, id=sent.id, phone=lid
    )
    assert reply()["ok"]
    assert app.check(lid)["ok"] is not wanted
