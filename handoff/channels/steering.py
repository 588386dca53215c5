"""`!human` and `!bot`, as agents type them."""

import re
from contextlib import suppress
from typing import NamedTuple

from handoff import names
from handoff.errors import BadInput
from handoff.inputs import LONGEST_SUMMARY
from handoff.settings import FOREVER, LONGEST_TTL

COMMAND = re.compile(r"[\s*_`\\]*!\s?(human|bot)(?![^\W_])[*_`:,.]*(.*)", re.I | re.S)
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
UNIT = "s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?"
AMOUNT = rf"([0-9]{{1,9}}(?:[.,][0-9]{{1,3}})?)\s?({UNIT})(?![a-z])"
DURATION = re.compile(rf"(?:for )?(?:forever\b|(?:{AMOUNT} ?)+)", re.I)
MOST_NUMBER_WORDS = 7


class Steer(NamedTuple):
    take_over: bool
    ttl: int | None = None
    text: str | None = None  # the reason, or the summary


def duration(text: str) -> tuple[int | None, str]:
    """The seconds that the text starts with (`2h`, `1h 30m`, `forever`), and the rest of it."""
    match = DURATION.match(text)
    if not match:
        return None, text
    amounts = re.findall(AMOUNT, match[0], re.I)
    seconds = sum(float(n.replace(",", ".")) * UNITS[unit[0].lower()] for n, unit in amounts)
    ttl = min(round(seconds), LONGEST_TTL) if amounts else FOREVER
    return ttl or None, text[match.end() :].strip()


def in_note(text: str) -> Steer | None:
    match = COMMAND.match(text)
    return _steer(match[1], match[2].strip()) if match else None


def in_own_chat(text: str, region: str) -> tuple[Steer, names.Name] | None:
    """From the business phone, where the customer's number comes last, or else first."""
    match = COMMAND.match(text[: 2 * LONGEST_SUMMARY])
    if not match:
        return None
    words = match[2].split()
    sizes = range(min(len(words), MOST_NUMBER_WORDS), 0, -1)
    splits = [(words[-size:], words[:-size]) for size in sizes]
    splits += [(words[:size], words[size:]) for size in sizes]
    found = []
    for number, rest in splits:
        with suppress(BadInput):
            name = names.parse(" ".join(number).rstrip(".,:"), region)
            if name.kind == "address":
                found.append((name, rest))
    # Digits next to the number can be an order's: a number that exists beats a longer one.
    for name, rest in sorted(found, key=lambda f: f[0].is_phone and not names.is_valid(f[0])):
        return _steer(match[1], " ".join(rest)), name
    return None


def _steer(word: str, rest: str) -> Steer:
    ttl, rest = duration(rest) if word.lower() == "human" else (None, rest)
    return Steer(word.lower() == "human", ttl, rest[:LONGEST_SUMMARY] or None)
