"""Input as n8n and people really send it."""

import codecs

import pytest
from openapi_spec_validator import validate

LOCK = {"conversation": "3:42", "owner": "ana", "ttl": 60, "force": True}


@pytest.mark.parametrize(
    "how",
    [
        {"json": LOCK},
        {"data": LOCK},
        {"query_string": LOCK},
        {"data": {**LOCK, "ttl": "60", "force": "true"}, "content_type": "multipart/form-data"},
        {"json": {"conversation": " 3:42 ", " owner": "ana ", "ttl": " 60", "force": "TRUE"}},
        {"json": {**LOCK, "": "", "reason": None, "epoch": "", "ttl": 60.0}},
        {"json": {"account_id": "3", "conversation_id": 42, "owner": "ana", "ttl": 60}},
        {"json": {"owner": "ana", "ttl": 60}, "query_string": {"conversation": "3:42"}},
        {"data": codecs.BOM_UTF8 + b'{"conversation": "3:42", "owner": "ana", "ttl": 60}'},
        {
            "data": '{"conversation": "3:42", "owner": "ana", "ttl": 60}',
            "content_type": "application/x-www-form-urlencoded",
        },
    ],
)
def test_every_habit_gives_the_same_lock(app, how):
    answer = app.call("POST", "/v1/lock", **how).json
    assert (answer["ok"], answer["conversation"], answer["owner"]) == (True, "3:42", "ana")
    assert answer["ttl"] == 60


def test_a_plus_sign_that_a_url_turned_into_a_space_still_names_the_number(app):
    app.lock("+5531988880000")
    assert app.call("GET", "/v1/check?conversation=+5531988880000").json["mode"] == "human"


def test_a_number_where_text_belongs_is_its_digits(app):
    answer = app.lock(5531988880000, owner=5)
    assert (answer["conversation"], answer["owner"]) == ("+5531988880000", "5")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"conversation": None}, "`conversation` is missing"),
        ({"conversation": "42"}, "`conversation`"),
        ({"conversation": ["3:42"]}, "`conversation` must be"),
        ({"conversation": None, "conversation_id": 42}, "`account_id` is missing"),
        ({"account_id": 3, "conversation_id": 43}, "disagree"),
        ({"tll": 60}, "Unknown field 'tll'"),
        ({"ttl": 0}, "`ttl` must be"),
        ({"ttl": -2}, "`ttl` must be"),
        ({"ttl": 1.5}, "`ttl` must be"),
        ({"ttl": True}, "`ttl` must be"),
        ({"ttl": "30m"}, "`ttl` must be whole seconds"),
        ({"ttl": 10**30}, "`ttl` must be"),
        ({"force": "maybe"}, "`force` must be true or false"),
        ({"on_expiry": "stop"}, "`on_expiry` must be resume or hold"),
        ({"owner": "x" * 201}, "`owner` must be"),
    ],
)
def test_bad_input_names_the_field_and_changes_nothing(app, fields, named):
    assert named in app.error("/v1/lock", {"conversation": "3:42"} | fields)
    assert app.get("/v1/history")["items"] == []


@pytest.mark.parametrize("body", [b"{", b"[]", b'"3:42"', b'{"conversation": "\xff"}'])
def test_a_body_that_is_no_json_object_is_a_400(app, body):
    response = app.call("POST", "/v1/check", data=body, content_type="application/json")
    assert (response.status_code, response.json["bot_may_reply"]) == (400, False)


def test_a_field_given_twice_must_agree(app):
    assert "twice" in app.error("/v1/lock?conversation=3:43", conversation="3:42")
    assert app.post("/v1/lock?conversation=3:42", conversation="3:42")["ok"]


def test_check_does_not_offer_filter(app):
    assert "'filter'" in app.error("/v1/check?filter=true", conversation="3:42")


@pytest.mark.parametrize(
    "how",
    [
        {"json": {"task_state": {"order": "7", "steps": ["a", "b"]}}},
        {"json": {"task_state": '{"order": "7", "steps": ["a", "b"]}'}},
        {
            "data": {
                "task_state[order]": 7,
                "task_state[steps][0]": "a",
                "task_state[steps][1]": "b",
            }
        },
    ],
)
def test_json_in_a_field_may_be_an_object_a_string_or_form_keys(app, how):
    app.lock()
    answer = app.call("POST", "/v1/release?conversation=3:42", **how).json
    assert answer["handback"]["task_state"] == {"order": "7", "steps": ["a", "b"]}


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/check/", 200),
        ("GET", "/v1/lock", 405),
        ("POST", "/v1/nothing", 404),
        ("POST", "/v1//check", 404),
    ],
)
def test_nothing_redirects_and_every_failure_reads_as_no(app, method, path, status):
    response = app.call(method, path, json={"conversation": "3:42"})
    assert response.status_code == status
    assert response.json["bot_may_reply"] is (status == 200)
    assert ("error" in response.json) is (status != 200)


def test_the_openapi_document_is_valid_and_lists_every_route(app):
    document = app.call("GET", "/openapi.json", key=None).json
    validate(document)
    routes = {rule.rule for rule in app.flask.url_map.iter_rules() if rule.rule.startswith("/v1")}
    assert routes | {"/healthz", "/metrics"} == set(document["paths"])


@pytest.mark.parametrize("no", [False, 0, "0", "No", "null", "undefined"])
def test_a_request_human_that_means_no_requests_nobody(app, no):
    answer = app.post("/v1/claim", ticket=app.check()["ticket"], text="Hi", request_human=no)
    assert answer["mode"] == "bot"


@pytest.mark.parametrize(
    ("typed", "kept"),
    [("a\ud83d", "a\ufffd"), ("\ude00\U0001f600", "\ufffd\U0001f600"), (r"\ud83d", r"\ud83d")],
)
def test_half_an_emoji_does_not_lose_the_call(app, typed, kept):
    assert app.lock(owner=typed)["owner"] == kept
