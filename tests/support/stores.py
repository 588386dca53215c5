"""Stores for in-process tests, on a clock that the test moves."""

from storage import sqlite


class Clock:
    """Starts half-way through a second, so that whole-second timestamps are really coarser."""

    def __init__(self):
        self.now = 1_800_000_000.5
        self.steady = 1000.0

    def advance(self, seconds):
        self.now += seconds
        self.steady += seconds

    def set_by(self, seconds):
        """Somebody sets the wall clock; no time passes."""
        self.now += seconds


def open_store(settings, clock):
    """The store of `settings.data_dir`, created if it is not there."""
    sqlite.prepare(settings.database)
    return sqlite.SqliteStore(settings.database, lambda: clock.now, lambda: clock.steady)
