import pytest

from handoff import names
from handoff.errors import BadInput

SAME = {
    "3:42": ["3:42", " 3 : 42 ", "human_mode:3:42", "HUMAN_MODE:3:042", "3\uff1a42"],
    "+12025550143": [
        "+12025550143",
        "12025550143",
        "+1 (202) 555-0143",
        "(+1) 202.555.0143",
        "0012025550143",
        "human_mode:human_mode:+12025550143",
        "12025550143@s.whatsapp.net",
        "12025550143:17@s.whatsapp.net",
        "12025550143@c.us",
        "whatsapp:+12025550143",
        "\u202a+1\u00a0202\u2011555\u20110143\u202c",
    ],
    "+5531988880000": ["553188880000", "+55 31 98888-0000", "+55 (31) 8888-0000"],
    "+525512345678": ["5215512345678", "+52 55 1234 5678", "+52 1 55 1234 5678"],
    "+5491123456789": ["5491123456789", "+54 11 2345-6789", "+54 9 11 2345-6789"],
    "+442079460958": ["+44 (0)20 7946 0958", "442079460958"],
    "123456789012345@lid": ["123456789012345@lid", "123456789012345:3@LID"],
    "US.13491208655302741918": ["US.13491208655302741918"],
    "telegram:123": ["telegram:123", "Telegram: 123"],
    "telegram:-100123": ["telegram:-100123"],
}


@pytest.mark.parametrize(("key", "typed"), [(k, t) for k, all_ in SAME.items() for t in all_])
def test_every_spelling_has_one_key(key, typed):
    assert names.parse(typed).key == key


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("+55 31 3333-0000", "+55 31 93333-0000"),
        ("3:42", "4:42"),
        ("123456789012345@lid", "+123456789012345"),
        ("web:Abc", "web:abc"),
    ],
)
def test_different_customers_stay_apart(one, other):
    assert names.parse(one).key != names.parse(other).key


@pytest.mark.parametrize(
    "typed",
    [
        *("", "42", "3:", ":42", "0:42", "undefined:42", "3:undefined", "null", "human_mode:"),
        *("human_mode:undefined:undefined", "telegram:", "telegram:undefined", "web:{{$json.id}}"),
        *("202 555 0143", "120363000000000001@g.us", "status@broadcast", "a\nb:c", "+"),
    ],
)
def test_a_name_that_is_incomplete_or_ambiguous_is_refused(typed):
    with pytest.raises(BadInput, match="`conversation`"):
        names.parse(typed)


def test_a_national_number_needs_the_region():
    with pytest.raises(BadInput, match="HANDOFF_PHONE_REGION"):
        names.parse("(31) 98888-0000")
    assert names.parse("(31) 98888-0000", "BR").key == "+5531988880000"
    assert names.parse("5531988880000", "BR").key == "+5531988880000"
    assert names.parse("+1 202 555 0143", "BR").key == "+12025550143"


def test_a_number_that_is_valid_with_and_without_a_country_code_names_both_readings():
    with pytest.raises(BadInput, match=r"\+5551987654321 or \+51987654321"):
        names.parse("51987654321", "BR")


def test_an_address_keeps_the_providers_spelling_for_replies():
    assert names.from_provider("553188880000").given == "+553188880000"
    assert names.from_provider("5215512345678@s.whatsapp.net").given.startswith("521")
