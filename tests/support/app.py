"""The real app and store in the test's own process, with no scheduler and an injected clock."""

from handoff import settings as handoff_settings
from handoff.service import Service
from handoff.usecases import access, outbox, sweep
from handoff.web.application import create_app
from tests.support.server import KEY
from tests.support.stores import open_store


class App:
    """Settings are given without their prefix: `App(tmp_path, clock, TTL=4)`."""

    def __init__(self, directory, clock, **settings):
        environ = {f"HANDOFF_{k}": str(v) for k, v in {"DATA_DIR": directory, **settings}.items()}
        self.clock = clock
        self.settings = handoff_settings.load(environ)
        self.service = Service(self.settings, open_store(self.settings, clock))
        self.flask = create_app(self.service, KEY)

    def close(self):
        self.service.store.close()

    def call(self, method, path, key=KEY, **options):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        headers |= options.pop("headers", {})
        if "json" in options:
            options.setdefault("content_type", "application/json")
        return self.flask.test_client().open(
            path, method=method, headers=headers, multithread=True, **options
        )

    def post(self, path, body=None, key=KEY, **fields):
        """POST that must be answered with a 200; returns the JSON."""
        response = self.call("POST", path, key, json=fields if body is None else body)
        assert response.status_code == 200, response.text
        return response.json

    def error(self, path, body=None, key=KEY, status=400, **fields):
        """POST that must fail with `status`; returns the message."""
        response = self.call("POST", path, key, json=fields if body is None else body)
        assert response.status_code == status, response.text
        assert (response.json["ok"], response.json["bot_may_reply"]) == (False, False)
        return response.json["error"]["message"]

    def get(self, path, **query):
        response = self.call("GET", path, query_string=query)
        assert response.status_code == 200, response.text
        return response.json

    def check(self, conversation="3:42"):
        return self.post("/v1/check", conversation=conversation)

    def lock(self, conversation="3:42", **fields):
        return self.post("/v1/lock", conversation=conversation, **fields)

    def request(self, conversation="3:42", **fields):
        return self.post("/v1/request", conversation=conversation, **fields)

    def release(self, conversation="3:42", **fields):
        return self.post("/v1/release", conversation=conversation, **fields)

    def event(self, channel, build, *args, query="", key=KEY, **options):
        """Post a webhook from `tests.support.webhooks`, dated now by the injected clock."""
        options.setdefault("at", self.clock.now)
        body = build(*args, **options) if callable(build) else build
        return self.post(f"/v1/events/{channel}?{query}", body, key)

    def chatwoot(self, build, *args, **options):
        return self.event("chatwoot", build, *args, **options)

    def history(self, conversation="3:42"):
        """Oldest first."""
        return self.get("/v1/history", conversation=conversation, limit=500)["items"][::-1]

    def alerts(self, **filters):
        """Oldest first."""
        return self.get("/v1/alerts", limit=500, **filters)["items"][::-1]

    def alert_types(self):
        return [alert["type"] for alert in self.alerts()]

    def key(self, role, name=None):
        return self.service.run(access.add_key, name or f"{role}-key", role)

    def tick(self, seconds=0, deliver=True):
        """Let time pass, then run the scheduler's jobs once."""
        self.clock.advance(seconds)
        sweep.sweep(self.service)
        outbox.announce(self.service)
        for target in self.service.receivers if deliver else ():
            outbox.deliver(self.service, target)
