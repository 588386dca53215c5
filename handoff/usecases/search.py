"""Finds conversations by the customer's name, phone number or id."""

import re
import unicodedata
from contextlib import suppress
from itertools import combinations

from handoff import names
from handoff.errors import BadInput
from handoff.usecases.work import Work
from storage import listing
from storage.records import Conversation

MOST_WORDS = 6


def terms(c: Conversation) -> set[str]:
    """Words are indexed in pairs, so that two common names that seldom meet are found at once."""
    words = _words(c.contact_name or "")
    found = {*map(" ".join, combinations(words, 2)), *words[-1:]}
    if c.kind != "address":
        found.add(c.name.partition(":")[2].casefold())
    if phone := c.name if c.name.startswith("+") else c.phone:
        found |= {phone[1:], _backwards(phone[1:])}
    return found


def find(work: Work, query: str) -> list[str]:
    exact = []
    with suppress(BadInput):
        exact = [names.parse(query, work.settings.phone_region).key]
    words = _words(query)
    ends = words[:1] + words[1:][-1:]
    starts = {" ".join(ends), " ".join(ends[::-1]), query.casefold()}
    if names.PHONE.fullmatch(query) and (digits := re.sub("[^0-9]", "", "".join(exact) or query)):
        starts = {digits, _backwards(digits)}
    found = [name for start in starts if start for name in listing.matching(work.tx, start)]
    return list(dict.fromkeys(exact + found))


def _words(text: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(char for char in letters if not unicodedata.combining(char))
    return re.findall(r"\w{1,40}", plain)[:MOST_WORDS]


def _backwards(digits: str) -> str:
    """So that the last digits of a number can be found as a prefix."""
    return "<" + digits[::-1]
