"""Which template each path has, and what goes into it."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from handoff import decoding, inputs
from handoff.errors import Forbidden
from handoff.service import Service
from handoff.usecases import lists, overview
from handoff.usecases.access import WORKFLOW, Caller
from handoff.usecases.work import Work

Query = dict[str, Any]


class Page(NamedTuple):
    template: str
    values: dict[str, Any]


Builder = Callable[[Work, Service, Caller, Query], Page]


class Listing(inputs.ListConversations, kw_only=True):
    show: Annotated[
        Literal["waiting", "expiring", "held", "uncertain", "newest"],
        Meta(description="waiting, expiring, held, uncertain or newest"),
    ] = "newest"


def queue(work: Work, service: Service, caller: Caller, query: Query) -> Page:
    found = overview.queue(work)
    if caller.role == WORKFLOW and not any(part.rows for part in found.sections.values()):
        return setup(work, service, caller, query)
    return Page("queue", {"queue": found})


def conversations(work: Work, service: Service, caller: Caller, query: Query) -> Page:
    given = decoding.convert(Listing, _only(query, "q", "show", "cursor"))
    if given.q:
        found = overview.matches(work, given.q, given.cursor)
    else:
        found = overview.section(work, given.show, given.cursor)
    return Page("conversations", {"section": found, "show": given.show, "q": given.q})


def conversation(work: Work, service: Service, caller: Caller, query: Query) -> Page:
    given = decoding.convert(inputs.Named, {"conversation": query.get("name")})
    return Page("conversation", {"story": overview.story(work, given)})


def alerts(work: Work, service: Service, caller: Caller, query: Query) -> Page:
    given = decoding.convert(inputs.ListEntries, _only(query, "cursor"))
    return Page("alerts", {"page": lists.alerts(work, caller, given)})


def setup(work: Work, service: Service, caller: Caller, query: Query) -> Page:
    if caller.role != WORKFLOW:
        raise Forbidden("Setup is for whoever has a workflow key.")
    return Page("setup", {"progress": overview.progress(work), "senders": list(service.senders)})


def _only(query: Query, *fields: str) -> Query:
    """A link that has been through a chat app can come back with more."""
    return {field: query.get(field) for field in fields}


PAGES: dict[str, Builder] = {
    "/": queue,
    "/conversations": conversations,
    "/conversation": conversation,
    "/alerts": alerts,
    "/setup": setup,
}
