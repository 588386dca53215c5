import pytest

from handoff import settings
from handoff.errors import BadSetting


def load(**values):
    return settings.load({f"HANDOFF_{name}": value for name, value in values.items()})


def test_the_defaults_are_loopback_and_half_an_hour():
    found = settings.load({"XDG_DATA_HOME": "/srv"})
    assert (found.bind, found.ttl, found.request_ttl) == ("127.0.0.1:8080", 1800, -1)
    assert (found.on_expiry, found.data_dir) == ("resume", "/srv/handoff")


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("TTL", " 600\r", 600),
        ("TTL", '"600"', 600),
        ("TTL", "", 1800),
        ("ON_EXPIRY", "Hold", "hold"),
        ("PHONE_REGION", "br", "BR"),
        ("CHATWOOT_NOTES", "off", False),
        ("CHATWOOT_NOTES", "0", False),
        ("CHATWOOT_URL", "https://chat.example/", "https://chat.example"),
        ("ALERT_URL", "https://n8n.example/hook/", "https://n8n.example/hook/"),
        ("CHATWOOT_BOT_USER_IDS", "8, 12,", (8, 12)),
        ("CHATWOOT_HOLD_LABELS", "VIP,no-bot", ("vip", "no-bot")),
        ("CHATWOOT_RELEASE_ON", "resolved, pending", ("resolved", "pending")),
        ("AUTO_REPLY_TEXTS", "Hi, welcome! | We are away", ("Hi, welcome!", "We are away")),
    ],
)
def test_a_value_is_read_as_people_type_it(name, typed, value):
    assert getattr(load(**{name: typed}), name.lower()) == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        *[("TTL", typed) for typed in ("0", "-5", "30m", "1.5")],
        *[("BIND", typed) for typed in ("8080", "localhost:99999")],
        *[("ALERT_URL", typed) for typed in ("n8n:5678", "http://", "http://a:b")],
        ("ON_EXPIRY", "stop"),
        ("PHONE_REGION", "Brazil"),
        ("SEND_TIMEOUT", "nan"),
        ("API_KEY", "short"),
        ("CHATWOOT_BOT_USER_IDS", "bot"),
        ("CHATWOOT_RELEASE_ON", "open"),
        ("CHATWOOT_TOKEN", "a-token-with-no-url"),
        ("CHATWOOT_TOKN", "a-typing-error"),
    ],
)
def test_a_bad_setting_is_named(name, typed):
    with pytest.raises(BadSetting, match=f"HANDOFF_{name}"):
        load(**{name: typed})


def test_a_bad_secret_is_not_repeated():
    with pytest.raises(BadSetting) as error:
        load(CHATWOOT_URL="https://chat.example", CHATWOOT_TOKEN="top secret")
    assert "secret" not in str(error.value)


def test_the_variables_that_kubernetes_sets_for_a_service_are_left_alone():
    assert load(PORT="tcp://10.0.0.1:8080", SERVICE_HOST="10.0.0.1") == load()
