"""Somebody sets the machine's clock while Handoff runs."""

from datetime import datetime, timedelta

import pytest

from handoff import scheduler
from handoff.usecases import events
from tests.support import webhooks
from tests.support.server import until

HOUR, YEAR = 3600, 365 * 86400
either_way = pytest.mark.parametrize("step", [-YEAR, -HOUR, -20, 20, HOUR, YEAR])


@pytest.fixture
def app(make_app):
    app = make_app(CHATWOOT_HOLD_LABELS="vip")
    app.tick()
    return app


@either_way
@pytest.mark.parametrize("swept_first", [False, True])
def test_a_lease_lasts_as_long_as_it_was_meant_to(app, clock, step, swept_first):
    app.lock(ttl=10)
    clock.set_by(step)
    if swept_first:
        app.tick()
    assert (app.check()["reason"], app.check()["ttl"]) == ("human_owns", 10)
    app.tick(9)
    assert app.check()["bot_may_reply"] is False
    app.tick(1)
    assert app.check()["bot_may_reply"] is True
    assert app.alert_types() == ["lease_expiring", "lease_expired"]


@either_way
def test_a_second_worker_does_not_move_the_deadlines_again(app, make_app, clock, step):
    other = make_app()
    app.lock(ttl=10)
    clock.set_by(step)
    assert [each.check()["ttl"] for each in (app, other, app)] == [10, 10, 10]


@either_way
def test_a_clock_that_is_set_and_put_right_leaves_no_trace(app, clock, step):
    deadline = app.lock(ttl=10)["expires_at"]
    clock.set_by(step)
    app.tick(1)
    clock.set_by(-step)
    assert app.check()["expires_at"] == deadline


@either_way
def test_an_old_ticket_stays_worthless(app, clock, step):
    ticket = app.check()["ticket"]
    app.lock()
    app.release()
    clock.set_by(step)
    assert app.post("/v1/claim", ticket=ticket, text="Hello")["reason"] == "stale_epoch"


@either_way
def test_a_send_in_flight_keeps_its_lease(app, clock, step):
    app.post("/v1/claim", ticket=app.check()["ticket"], text="Hello")
    clock.set_by(step)
    app.tick(29)
    assert app.lock()["mode"] == "handoff_pending"
    app.tick(1)
    assert [each["state"] for each in app.check()["unresolved_sends"]] == ["uncertain"]


@either_way
def test_a_reply_after_a_release_takes_over(app, clock, step):
    app.lock()
    app.release()
    clock.set_by(step)
    app.tick(1)
    app.chatwoot(webhooks.agent_reply)
    assert app.check()["reason"] == "human_owns"


@either_way
def test_a_hold_label_put_on_afterwards_holds(app, clock, step):
    app.chatwoot(webhooks.label_change, ["vip"])
    app.tick(1)
    app.chatwoot(webhooks.label_change, [], ["vip"])
    clock.set_by(step)
    app.tick(1)
    app.chatwoot(webhooks.label_change, ["vip"])
    assert app.check()["reason"] == "human_owns"


# A resolve may be dated up to five minutes ahead, since Chatwoot's clock can be.
@pytest.mark.parametrize("step", [-YEAR, -HOUR, HOUR, YEAR])
def test_a_resolve_that_is_delivered_again_ends_no_later_hold(app, clock, step):
    app.chatwoot(webhooks.customer_message)
    app.tick(1)
    resolve = webhooks.resolve(at=clock.now)
    app.chatwoot(resolve)
    app.tick(1)
    app.lock()
    clock.set_by(step)
    app.tick(1)
    app.chatwoot(resolve)
    assert app.check()["reason"] == "human_owns"


@either_way
def test_the_sweep_still_counts_as_recent(app, clock, step):
    clock.set_by(step)
    assert app.call("GET", "/healthz").status_code == 200


def test_time_that_passed_while_handoff_was_stopped_is_not_taken_for_a_step(app, clock):
    app.lock(ttl=600)
    clock.advance(HOUR)
    assert app.check()["bot_may_reply"] is True


@pytest.mark.parametrize("step", [-YEAR, YEAR])
def test_the_scheduler_keeps_its_beat(app, monkeypatch, step):
    class Wall(datetime):
        offset = 0

        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(seconds=cls.offset)

    beats = []
    monkeypatch.setattr("apscheduler.schedulers.base.datetime", Wall)
    monkeypatch.setattr(scheduler, "datetime", Wall)
    monkeypatch.setattr(events, "wake_superseded", beats.append)
    jobs = scheduler.start(app.service)
    try:
        until(lambda: beats)
        Wall.offset, before = step, len(beats)
        until(lambda: len(beats) >= before + 2)
    finally:
        jobs.shutdown()
