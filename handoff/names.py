"""Turns every way of naming a conversation into one spelling."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

import phonenumbers

from handoff.errors import BadInput, quoted

Kind = Literal["chatwoot", "address", "other"]

FORMS = (
    "Use a Chatwoot account and conversation (3:42), a phone number with its country code "
    "(+5511987654321), a WhatsApp id, or a channel and an id (telegram:123)."
)
# What n8n and JavaScript print in place of a value that was not there.
UNFILLED = {"", "undefined", "null", "none", "nan", "[object object]"}

RECIPE_PREFIX = re.compile(r"^(human_mode\s*:\s*)+", re.I)
CHATWOOT = re.compile(r"0*([1-9][0-9]{0,17})\s*:\s*0*([1-9][0-9]{0,17})")
JID = re.compile(r"\+?([0-9]{7,20})(?::[0-9]+)?@(s\.whatsapp\.net|c\.us|lid)", re.I)
BUSINESS_SCOPED = re.compile(r"[A-Z]{2}\.(?:ENT\.)?[A-Za-z0-9]{1,128}")
PHONE = re.compile(r"(\(?\s*\+|00)?[0-9 ()./-]+")
OTHER = re.compile(r"([A-Za-z][A-Za-z0-9_-]{0,31})\s*:\s*(\S{1,200})")


class Name(NamedTuple):
    key: str
    kind: Kind
    given: str | None = None  # an address as the provider spells it, for replies

    @property
    def is_phone(self) -> bool:
        return self.key.startswith("+")


def kind_of(key: str) -> Kind:
    if ":" not in key:
        return "address"
    return "chatwoot" if key[0].isdigit() else "other"


@lru_cache(maxsize=1024)
def parse(text: str, region: str = "") -> Name:
    typed = text
    if not text.isascii():
        # Numbers copied from WhatsApp carry direction marks, odd spaces and odd dashes.
        swaps = {"Cf": "", "Pd": "-"}
        text = unicodedata.normalize("NFKC", text)
        text = "".join(swaps.get(unicodedata.category(char), char) for char in text)
    text = RECIPE_PREFIX.sub("", text.strip())
    if match := CHATWOOT.fullmatch(text):
        return Name(f"{match[1]}:{match[2]}", "chatwoot")
    if match := OTHER.fullmatch(text):
        channel, rest = match[1].lower(), match[2]
        if channel in ("whatsapp", "tel"):  # how Twilio and links spell a phone number
            text = rest
        elif {channel, *rest.lower().split(":")} & UNFILLED or "{{" in rest:
            raise BadInput(f"`conversation` {quoted(typed)} is only half filled in. {FORMS}")
        elif rest.isprintable():
            return Name(f"{channel}:{rest}", "other")
    if name := whatsapp_id(text):
        return name
    if match := PHONE.fullmatch(text):
        return _typed_phone(text, match[1], region)
    if text.endswith(("@g.us", "@broadcast", "@newsletter")):
        raise BadInput(f"`conversation` {quoted(typed)} is a group or a broadcast. {FORMS}")
    raise BadInput(f"`conversation` {quoted(typed)} is not a complete name. {FORMS}")


def person(text: str) -> str:
    """Names that look the same are one owner, whichever keyboard typed their accents and spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def whatsapp_id(text: str) -> Name | None:
    """A JID, a `@lid` or a business-scoped id."""
    if match := JID.fullmatch(text):
        jid = f"{match[1]}@{match[2].lower()}"
        if jid.endswith("@lid"):
            return Name(jid, "address", jid)
        return Name(_one_spelling(match[1]), "address", f"{match[1]}@s.whatsapp.net")
    return Name(text, "address", text) if BUSINESS_SCOPED.fullmatch(text) else None


def from_provider(text: str | None) -> Name | None:
    """An address in a webhook. Providers always include the country code."""
    if text and re.fullmatch(r"\+?[1-9][0-9]{6,14}", text):
        return _phone(text.removeprefix("+"))
    return whatsapp_id(text or "")


def _phone(digits: str) -> Name:
    return Name(_one_spelling(digits), "address", f"+{digits}")


def _one_spelling(digits: str) -> str:
    """The three countries in which WhatsApp and the phone book disagree."""
    if len(digits) == 13 and digits.startswith("521"):
        digits = "52" + digits[3:]
    elif len(digits) == 12 and digits.startswith("54") and digits[2] != "9":
        digits = "549" + digits[2:]
    elif len(digits) == 12 and digits.startswith("55") and digits[4] in "6789":
        digits = f"{digits[:4]}9{digits[4:]}"  # 2 to 5 start a landline, which has no ninth digit
    return "+" + digits


def _read(text: str, region: str | None = None) -> Name | None:
    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return None
    return _phone(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)[1:])


def is_valid(name: Name) -> bool:
    return phonenumbers.is_valid_number(phonenumbers.parse(name.key))


def _typed_phone(text: str, plus: str | None, region: str) -> Name:
    groups = re.findall("[0-9]+", text.removeprefix("00"))
    digits = "".join(groups)
    whole = _read("+" + digits) if 7 <= len(digits) <= 15 else None
    national = _read(text, region) if region and plus in (None, "00") else None
    if plus and whole and not (national and is_valid(national) and not is_valid(whole)):
        return whole  # valid or not: the library rejects numbers that real customers have

    # With no plus sign, "202 555 0143" must not be read as country 20.
    if (
        whole
        and len(groups[0]) <= 3
        and groups[0] != str(phonenumbers.parse(whole.key).country_code)
    ):
        whole = None
    valid = {name.key: name for name in (national, whole) if name and is_valid(name)}
    if len(valid) == 1:
        return valid.popitem()[1]
    if valid:
        raise BadInput(
            f"`conversation` {quoted(text)} could be {' or '.join(valid)}. "
            "Write it with a plus sign (%2B in a URL) and its country code."
        )
    # Too long for a national number, or one of Meta's test numbers.
    if whole and (len(digits) >= 12 or re.fullmatch("1555[0-9]{7}", digits)):
        return whole
    fix = "" if region else " A number without its country code needs HANDOFF_PHONE_REGION."
    raise BadInput(f"`conversation` {quoted(text)} is ambiguous or incomplete. {FORMS}{fix}")
