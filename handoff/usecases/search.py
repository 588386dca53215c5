"""Finds conversations by the customer's name, phone number or id."""

import re
import unicodedata
from contextlib import suppress

from handoff import names
from handoff.errors import BadInput
from handoff.usecases.work import Work
from storage import listing
from storage.records import Conversation

MOST_WORDS = 8


def terms(c: Conversation) -> set[str]:
    found = set(_words(c.contact_name or ""))
    if c.kind != "address":
        found.add(c.name.partition(":")[2].casefold())
    if phone := c.name if c.name.startswith("+") else c.phone:
        found |= {phone[1:], _backwards(phone[1:])}
    return found


def find(work: Work, query: str) -> list[str]:
    exact = []
    with suppress(BadInput):
        exact = [names.parse(query, work.settings.phone_region).key]
    searches = [_words(query), [query.casefold()]]
    if names.PHONE.fullmatch(query) and (digits := re.sub("[^0-9]", "", "".join(exact) or query)):
        searches = [[digits], [_backwards(digits)]]
    found = [name for words in searches if words for name in listing.matching(work.tx, words)]
    return list(dict.fromkeys(exact + found))


def _words(text: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(char for char in letters if not unicodedata.combining(char))
    return re.findall(r"\w{1,40}", plain)[:MOST_WORDS]


def _backwards(digits: str) -> str:
    """So that the last digits of a number can be found as a prefix."""
    return "<" + digits[::-1]
