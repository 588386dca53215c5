"""Erases message text: when it is old, or when a customer asks."""

from msgspec.structs import replace

from handoff import inputs
from handoff.errors import NotFound
from handoff.service import Service
from handoff.usecases import holds
from handoff.usecases.work import Work
from storage import conversations, erasure
from storage.transaction import DAY

BATCH = 200


def erase_old_text(service: Service) -> None:
    """In small transactions, so that calls are served in between."""
    erased = False
    while not service.stopping and service.run(_erase_batch):
        erased = True
    if erased:
        service.store.scrub()


def _erase_batch(work: Work) -> bool:
    return erasure.erase_older(work.tx, work.now - work.settings.retention_days * DAY, BATCH)


def forget(service: Service, given: inputs.Named) -> list[str]:
    """Returns the customer's names."""
    names = service.run(_forget, given)
    service.store.scrub()
    return names


def _forget(work: Work, given: inputs.Named) -> list[str]:
    c = holds.load(work, work.name(given).key).own
    if not c.id:
        raise NotFound(f"Handoff has nothing stored for {c.name}.")
    erasure.erase_customer(work.tx, c.customer)
    rows = conversations.of_customer(work.tx, c.customer)
    for row in rows:
        holds.save(work, row, replace(row, contact_name=None, reason=None))
    return [row.name for row in rows]
