"""One real n8n for the whole run, and a fresh server with its providers for each test."""

import threading
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import providers
from tests.support.n8n import N8n, load, node
from tests.support.server import KEY, Server


class Shop:
    """Everything that a workflow of the kit talks to."""

    def __init__(self, n8n, directory, stack):
        self.n8n, self.stack = n8n, stack
        self.chatwoot = stack.enter_context(providers.Chatwoot())
        self.whatsapp = stack.enter_context(providers.WhatsApp())
        self.evolution = stack.enter_context(providers.Evolution())
        self.model = stack.enter_context(providers.Model())
        self.team_chat = stack.enter_context(providers.AlertReceiver())
        settings = self.chatwoot.settings | self.whatsapp.settings | self.evolution.settings
        self.server = Server(directory, **settings)

    def start(self, **settings):
        self.server.settings |= settings
        return self.stack.enter_context(self.server)

    def workflow(self, name):
        """The shipped file, with only its addresses changed."""
        addresses = {
            "http://handoff:8080": self.server.url,
            "https://chatwoot.example.com": self.chatwoot.url,
            "https://team-chat.example.com": self.team_chat.url,
        }
        return load(name, addresses)

    def publish(self, name, parameters=None):
        """`parameters` overrides those of the nodes it names."""
        workflow = self.workflow(name)
        for node_name, values in (parameters or {}).items():
            node(workflow, node_name)["parameters"] |= values
        credentials = {
            "Handoff": {"token": KEY},
            "OpenAI account": {"apiKey": "test-only", "url": f"{self.model.url}/v1"},
            "Chatwoot": {"name": "Api-Access-Token", "value": self.chatwoot.BOT_TOKEN},
        }
        return self.n8n.publish(workflow, credentials)

    @contextmanager
    def while_the_model_writes(self, flow, message):
        """Post a message, and hold back the model's reply to it until the block ends.

        A workflow that answered its webhook only after the model would never enter the block.
        """
        asked, done = threading.Event(), threading.Event()

        def pause(_):
            asked.set()
            done.wait(60)

        self.model.on_delivery = pause
        flow.post(message)
        try:
            assert asked.wait(60), "the model was never asked"
            yield
        finally:
            done.set()


@pytest.fixture(scope="session")
def n8n(tmp_path_factory):
    with N8n(tmp_path_factory.mktemp("n8n")) as started:
        yield started


@pytest.fixture
def shop(n8n, tmp_path):
    with ExitStack() as stack:
        yield Shop(n8n, tmp_path, stack)
