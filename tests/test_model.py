"""Random histories, run through Handoff and through a model of it, with the promises checked
after every step. HANDOFF_TEST_SOAK=1 runs a million steps.
"""

import itertools
import os
import shutil
import time
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import invariant, run_state_machine_as_test

from tests.support.model import NAMES
from tests.support.simulation import simulated
from tests.support.steps import Steps

STEPS = 1_000_000 if os.environ.get("HANDOFF_TEST_SOAK") else 4000
SETTINGS = settings(
    max_examples=9,  # from the tenth on, Hypothesis mostly repeats histories with small changes
    stateful_step_count=100,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate, Phase.shrink],
)
MUST_REACH = ("stale_epoch", "parting", "person", "takeover during a send", "failure", "restart")
MODELLED_ALERTS = (
    "lease_expiring",
    "lease_expired",
    "handoff_requested",
    "send_uncertain",
    "send_failed",
)


class Promises(Steps):
    def __init__(self, *args):
        super().__init__(*args)
        self.epochs, self.history, self.alerts = Counter(), {}, {}

    def _look(self, names):
        states, entries, alerts = self.world.look(names)
        self.history |= {entry.conversation: entry for entry in entries}
        self.alerts |= {alert.alert_id: alert for alert in alerts}
        return states

    @invariant()
    def the_promises_hold(self):
        self.model.advance(self.now)
        if self.swept:  # then nothing may be left for the first caller to notice
            self.swept = False
            self._look([])
            self.every_cause_has_one_alert()
        states = self._look(NAMES)
        self.there_is_one_owner_and_the_epoch_only_rises(states)
        self.a_send_stays_on_show_until_it_is_settled(states)
        self.nothing_that_may_have_arrived_is_submitted_again()
        self.the_history_agrees_with_the_state()
        self.every_cause_has_one_alert()
        self.the_bot_is_silent_unless_all_is_well(states)

    def there_is_one_owner_and_the_epoch_only_rises(self, states):
        for name, state in states.items():
            assert (state.mode, state.owner, state.ttl) == self.model.shown(name), name
            assert state.epoch >= self.epochs[name], name
            assert state.epoch == self.model.epoch[name], name
            assert state.revision == self.model.revision[name], name
            self.epochs[name] = state.epoch
            if state.mode == "handoff_pending" and state.owner:
                self.reached["takeover during a send"] += 1

    def a_send_stays_on_show_until_it_is_settled(self, states):
        for name, state in states.items():
            shown = [(i.conversation, i.state, i.text) for i in state.unresolved_sends]
            expected = [(s.job.name, s.state, s.text) for s in self.model.unresolved(name)]
            assert sorted(shown) == sorted(expected), name

    def nothing_that_may_have_arrived_is_submitted_again(self):
        gone = set()
        for intent_id, fate, _ in self.world.submissions:
            assert intent_id not in gone
            gone |= set() if fate == "refuse" else {intent_id}

    def the_history_agrees_with_the_state(self):
        for name in NAMES:
            hold, entry = self.model.holds.get(name), self.history.get(name)
            recorded = (entry.mode, entry.owner) if entry else ("bot", None)
            assert recorded == ((hold.mode, hold.owner) if hold else ("bot", None)), name

    def every_cause_has_one_alert(self):
        recorded = [(a.conversation, a.type) for a in self.alerts.values()]
        assert Counter(r for r in recorded if r[1] in MODELLED_ALERTS) == self.model.alerts

    def the_bot_is_silent_unless_all_is_well(self, states):
        for name, state in states.items():
            assert state.bot_may_reply == (not self.model.held(name)), name

    def teardown(self):
        """Once the faults stop, everything settles and every alert arrives."""
        if self.model is None:
            return
        try:
            self.world.fault, self.world.down = None, set()
            self.world.app.tick(400)
            self._look([])
            received = {alert["id"]: alert["type"] for alert in self.world.receiver.alerts}
            for id, alert in self.alerts.items():
                assert received.pop(id, "lease_expiring") == alert.type
            assert not received
        finally:
            self.crash()
            shutil.rmtree(self.directory)


@pytest.mark.parametrize("first_seed", [0, 10_000])  # in halves, which can run side by side
def test_the_promises_hold_after_every_step_of_random_histories(tmp_path, first_seed):
    reached, started = Counter(), time.monotonic()
    directories = (tmp_path / str(number) for number in itertools.count())
    with simulated() as world:
        for number in itertools.count(first_seed):
            machine = seed(number)(lambda: Promises(world, directories, reached))
            run_state_machine_as_test(machine, settings=SETTINGS)
            done = reached["steps"] >= STEPS / 2
            if done or number % 50 == 49:
                print(f"Up to seed {number}, {time.monotonic() - started:.0f} s: {dict(reached)}")
            if done:
                break
    assert [case for case in MUST_REACH if not reached[case]] == []
