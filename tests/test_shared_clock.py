"""Replicas tell a database clock that was set from time that passed."""

import pytest

from storage.records import Header
from storage.shared_clock import SharedClock
from tests.support.stores import Clock

SWEPT = Header("secret", 0, swept_at=5000, swept_steady=100)


@pytest.fixture
def host():
    return Clock()


@pytest.fixture
def shared(host):
    shared = SharedClock(lambda: host.steady)
    assert shared.read(5000, SWEPT, host.steady) == 100
    return shared


@pytest.mark.parametrize("step", [0, 3, -3, 86400, -86400])
def test_a_step_of_the_databases_clock_is_left_out(shared, host, step):
    host.advance(5)
    assert shared.read(5005 + step, SWEPT, host.steady) == 105


@pytest.mark.parametrize("read_after", [0, 2, 4])
def test_a_slow_answer_is_not_a_step_then_or_later(shared, host, read_after):
    asked_at = host.steady
    host.advance(4)
    assert shared.read(5000 + read_after, SWEPT, asked_at) == 100 + read_after
    assert shared.read(5004, SWEPT, host.steady) == 104


def test_a_host_that_stood_still_follows_the_other_replicas_sweep(shared, host):
    later = Header("secret", 0, swept_at=5600, swept_steady=700)
    assert shared.read(5601, later, host.steady) == 701
