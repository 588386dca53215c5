"""The stores that earlier releases wrote open whole."""

from contextlib import closing

import pytest

from storage import schema
from tests import fixtures
from tests.support.app import App

pytestmark = pytest.mark.sqlite_only
each_format = pytest.mark.parametrize("number", fixtures.FORMATS)


def test_every_format_has_a_stored_sample():
    wanted = list(range(1, len(schema.MIGRATIONS) + 1))
    assert wanted == fixtures.FORMATS, "run `python -m tests.fixtures`"


@each_format
def test_no_row_is_lost_and_its_tickets_keys_and_leases_hold(tmp_path, make_app, clock, number):
    path = tmp_path / "data" / "handoff.db"
    held = fixtures.unpack(number, path)
    stored = fixtures.contents(path)
    clock.now = held["now"]
    app = make_app()
    fixtures.assert_holds(app.service.store, stored)
    fixtures.assert_carries_on(app, held)


@each_format
def test_it_ends_up_with_the_schema_of_a_new_store(tmp_path, app, clock, number):
    def definitions(tx):
        return tx.execute("SELECT name, sql FROM sqlite_schema ORDER BY name")

    fixtures.unpack(number, tmp_path / "old" / "handoff.db")
    with closing(App(tmp_path / "old", clock)) as old:
        found, new = old.service.store.run(definitions), app.service.store.run(definitions)
    assert found == new, "a released migration was edited; add the next one instead"
