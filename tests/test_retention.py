"""Text is erased; what keeps the promises is not."""

import json

import pytest

from handoff import inputs
from handoff.usecases import retention
from tests.support.webhooks import PHONE, agent_reply, customer_message

SECRET = "my card is 4111"


@pytest.fixture
def proposal(app, clock):
    """Puts the text in every place that keeps some, and leaves its send uncertain."""
    proposal = {"ticket": app.chatwoot(customer_message, SECRET, id=7)["ticket"], "text": SECRET}
    app.post("/v1/claim", proposal)
    app.tick(30)
    app.request(reason=SECRET)
    app.chatwoot(agent_reply, f"You wrote: {SECRET}")
    clock.advance(1)
    app.release(task_state={"card": SECRET})
    assert shown(app).count(SECRET) >= 5
    return proposal


def shown(app):
    return json.dumps([app.check(), app.history(), app.alerts(), app.get("/v1/conversations")])


def age(app):
    app.clock.advance(30 * 86400 + 1)
    retention.erase_old_text(app.service)


def forget(app):
    assert set(retention.forget(app.service, inputs.Named(conversation=PHONE))) == {PHONE, "3:42"}


@pytest.mark.parametrize("erase", [age, forget])
def test_epochs_open_intents_and_duplicates_survive(app, proposal, erase):
    erase(app)
    assert SECRET not in shown(app)
    answer = app.check()
    assert (answer["epoch"], answer["unresolved_sends"][0]["state"]) == (3, "uncertain")
    assert app.post("/v1/claim", proposal)["reason"] == "duplicate"
    assert app.chatwoot(customer_message, id=7)["reason"] == "duplicate"


def test_text_stays_until_it_is_old_enough(app, proposal):
    before = shown(app).count(SECRET)
    app.clock.advance(29 * 86400)
    retention.erase_old_text(app.service)
    assert shown(app).count(SECRET) == before


def test_more_than_one_batch_is_erased(app, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    for _ in range(7):
        app.lock(reason=SECRET)
    app.release()
    age(app)
    assert SECRET not in shown(app)


def test_forgetting_one_customer_leaves_the_others(app, proposal):
    app.lock("3:7", reason=SECRET)
    forget(app)
    assert app.history("3:7")[0]["reason"] == SECRET
    assert app.get("/v1/conversations", q="Marta")["items"] == []


@pytest.mark.sqlite_only
@pytest.mark.parametrize("erase", [age, forget])
def test_erased_text_is_gone_from_the_files(app, proposal, erase):
    app.service.store.scrub()  # so that it is in the main file, as old text is
    erase(app)
    kept = b"".join(path.read_bytes() for path in app.settings.database.parent.iterdir())
    assert SECRET.encode() not in kept
    assert (b"Marta" in kept) is (erase is age)


@pytest.mark.parametrize("erase", [age, forget])
def test_a_providers_error_that_quotes_the_text_goes_too(make_app, chatwoot, erase):
    app = make_app(chatwoot)
    chatwoot.fail((500, {"error": f"Cannot send {SECRET}"}), on="send")
    app.post("/v1/send", ticket=app.chatwoot(customer_message)["ticket"], text=SECRET)
    assert SECRET in app.check()["unresolved_sends"][0]["detail"]
    erase(app)
    assert SECRET not in shown(app)
