"""Acts on deadlines. It is idempotent, so every worker may run it and none has to lead."""

import logging

from handoff.outputs import Health
from handoff.rules import ownership
from handoff.service import Service
from handoff.usecases import alerts, holds, inbox
from handoff.usecases.work import Work
from storage import deadlines, messages
from storage.transaction import StorageError

log = logging.getLogger("handoff")

BATCH = 200
STALLED_AFTER = 15


def sweep(service: Service) -> None:
    broken: set[str] = set()
    while not service.stopping:
        names = [name for name in service.run(_due, len(broken)) if name not in broken]
        for name in names:
            try:
                service.run(_visit, name)
            except StorageError:
                raise
            except Exception:
                log.exception("Could not sweep %r", name)
                broken.add(name)  # one bad row must not hold up the others
        if len(names) < BATCH:
            return


def _due(work: Work, skipped: int) -> list[str]:
    deadlines.mark_swept(work.tx)
    return deadlines.due(work.tx, BATCH + skipped)


def _visit(work: Work, name: str) -> None:
    view = holds.load(work, name)
    if (change := ownership.notice(view.own, work.now)).happened:
        holds.commit(work, [change], None)
    if messages.stop_watching(work.tx, view.own, work.now) and not view.silenced:
        alerts.reply_dropped(work, view, inbox.DROPPED_AFTER)


def health(work: Work) -> Health:
    """The sweep writes every second, so a recent one also shows that the store takes writes."""
    age = round(work.now - work.tx.header.swept_at, 3)
    return Health(age <= STALLED_AFTER, age)
