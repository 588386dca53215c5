from contextlib import ExitStack

import pytest

from tests.support import providers
from tests.support.app import App
from tests.support.stores import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make_app(tmp_path, clock):
    """Calling it again opens the same store, as a restart or a second worker would."""
    with ExitStack() as stack:

        def make(*stand_ins, **settings):
            for stand_in in stand_ins:
                settings = stand_in.settings | settings
            app = App(tmp_path / "data", clock, **settings)
            stack.callback(app.close)
            return app

        yield make


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def chatwoot():
    with providers.Chatwoot() as stand_in:
        yield stand_in


@pytest.fixture
def whatsapp():
    with providers.WhatsApp() as stand_in:
        yield stand_in


@pytest.fixture
def evolution():
    with providers.Evolution() as stand_in:
        yield stand_in


@pytest.fixture
def receiver():
    with providers.AlertReceiver() as stand_in:
        yield stand_in
