"""Each stated limit: what is at it passes, and what is past it is refused and changes nothing."""

import json

import pytest

from tests.support import webhooks
from tests.support.processes import answer, connect, request
from tests.support.server import Server

MIB = 1 << 20
MESSAGE = {"conversation": "telegram:1", "message_id": "1", "author": "customer"}
PROPOSAL = {"conversation": "3:42", "epoch": 0, "intent_id": "i"}
ROUTES = [
    pytest.param(path, body, mib * MIB, id=path)
    for path, body, mib in [
        ("/v1/check", lambda: {"conversation": "3:42"}, 1),
        ("/v1/events/message", lambda: MESSAGE, 1),
        ("/v1/events/chatwoot", webhooks.customer_message, 4),
        ("/v1/events/whatsapp", webhooks.whatsapp_message, 4),
        ("/v1/events/evolution", webhooks.evolution_message, 32),
    ]
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limits")) as server:
        yield server


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("path", "body", "limit"), ROUTES)
def test_a_body_may_be_as_large_as_its_routes_limit(server, path, body, limit, chunked):
    def post(size):
        data = json.dumps(body()).encode().ljust(size)
        return server.call("POST", path, data=iter([data]) if chunked else data)

    assert post(limit).status_code == 200
    refused = post(limit + 1)
    assert refused.status_code == 413
    assert f"{limit // MIB} MiB" in refused.json()["error"]["message"]


@pytest.mark.parametrize(("path", "body", "limit"), ROUTES)
def test_a_body_announced_as_too_large_is_refused_before_it_is_sent(server, path, body, limit):
    with connect(server, request(path, Content_Length=2 * limit)) as caller:
        assert answer(caller)[0] == 413


def test_a_chunked_body_is_refused_without_waiting_for_its_end(server):
    head = request("/v1/check", Content_Length=None, Transfer_Encoding="chunked")
    with connect(server, head + b"10000\r\n%b\r\n" % bytes(0x10000) * 32) as caller:
        assert answer(caller)[0] == 413


def test_the_refusal_reaches_a_caller_that_sends_everything_first(server):
    with connect(server, request("/v1/check", bytes(20 * MIB))) as caller:
        assert answer(caller)[0] == 413


@pytest.mark.parametrize(("path", "body", "limit"), ROUTES)
def test_too_many_values_are_refused(app, path, body, limit):
    assert "200000 values" in app.error(path, body() | {"more": [0] * 200_002}, status=413)


@pytest.mark.parametrize(("path", "body", "limit"), ROUTES)
@pytest.mark.parametrize(("opens", "closes"), [("[", "]"), ('{"a":', "}")])
def test_nesting_deep_enough_to_exhaust_a_stack_is_refused(
    server, path, body, limit, opens, closes
):
    data = f'{{"more": {opens * 100_000}1{closes * 100_000}, {json.dumps(body())[1:]}'
    refused = server.call("POST", path, data=data)
    assert refused.status_code == 400
    assert "32 levels" in refused.json()["error"]["message"]


def nested(levels):
    return {"a": nested(levels - 1) if levels > 1 else 1}


def of_bytes(size):
    return {"a": "x" * (size - len('{"a":""}'))}


def letters(count):
    return "x" * count


def texts(count):
    return [f"t{number}" for number in range(count)]


@pytest.mark.parametrize(
    ("path", "base", "field", "make", "limit"),
    [
        ("check", {}, "conversation", lambda n: "telegram:".ljust(n, "1"), 209),
        ("lock", {"conversation": "3:42"}, "owner", letters, 200),
        ("lock", {"conversation": "3:42"}, "requested_by", letters, 200),
        ("lock", {"conversation": "3:42"}, "reason", letters, 2000),
        ("release", {"conversation": "3:42"}, "summary", letters, 2000),
        ("release", {"conversation": "3:42"}, "task_state", of_bytes, 8192),
        ("release", {"conversation": "3:42"}, "task_state", nested, 32),
        ("claim", PROPOSAL, "text", letters, 150_000),
        ("claim", PROPOSAL, "payload", of_bytes, 65_536),
        ("claim", PROPOSAL, "payload", nested, 32),
        ("claim", PROPOSAL | {"text": "Hi"}, "intent_id", letters, 200),
        ("claim", PROPOSAL | {"text": "Hi"}, "action", letters, 200),
        ("claim", PROPOSAL | {"text": "Hi"}, "input_ids", texts, 100),
        ("claim", PROPOSAL | {"text": "Hi"}, "part", int, 100),
        ("send", PROPOSAL | {"conversation": webhooks.PHONE}, "text", texts, 20),
        ("events/message", MESSAGE, "message_id", letters, 300),
        ("events/message", MESSAGE, "text", letters, 150_000),
    ],
)
def test_a_field_may_reach_its_limit_but_not_pass_it(
    make_app, whatsapp, path, base, field, make, limit
):
    app = make_app(whatsapp)
    assert field in app.error(f"/v1/{path}", base | {field: make(limit + 1)})
    assert app.get("/v1/conversations")["items"] == whatsapp.deliveries == []
    assert "error" not in app.post(f"/v1/{path}", base | {field: make(limit)})


@pytest.mark.parametrize("channel", ["whatsapp", "evolution"])
def test_a_batch_may_hold_a_thousand_events(app, clock, channel):
    def batch(count):
        if channel == "whatsapp":
            each = [webhooks.whatsapp_message(at=clock.now) for _ in range(count)]
            return webhooks.whatsapp_batch(*each)
        each = [webhooks.evolution_message(at=clock.now) for _ in range(count)]
        return each[0] | {"data": [body["data"] for body in each]}

    assert "1000" in app.error(f"/v1/events/{channel}", batch(1001), status=413)
    assert app.get("/v1/conversations")["items"] == []
    assert len(app.post(f"/v1/events/{channel}", batch(1000))) == 1000


def test_a_form_may_hold_a_thousand_fields(app):
    def post(count):
        form = "conversation=3:42" + "&" * (count - 1)
        return app.call(
            "POST", "/v1/check", data=form, mimetype="application/x-www-form-urlencoded"
        )

    assert (post(1000).status_code, post(1001).status_code) == (200, 400)
