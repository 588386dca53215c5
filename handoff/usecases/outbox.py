"""Delivers alerts. Each target has its own queue, so a dead one delays no other.

A delivery is marked done only after it was made. A crash in between repeats it, under the same id.
"""

import logging

from msgspec.structs import replace

from handoff import names, outputs
from handoff.channels.receivers import NOTE, OPEN, TIMEOUT, Undeliverable
from handoff.service import Service
from handoff.usecases import holds
from handoff.usecases.alerts import LOG
from handoff.usecases.work import Work
from storage import outbox
from storage.records import Alert, Delivery

log = logging.getLogger("handoff")

LONGEST_BACKOFF = 300
RESERVED_FOR = 4 * TIMEOUT  # other workers leave it alone for this long


def announce(service: Service) -> None:
    """Log each new alert, and queue it for the targets that this server has."""
    while not service.stopping and (alert := service.run(_fan_out, list(service.receivers))):
        # Not its text: that can quote the customer.
        log.warning("Alert %s: %s in %r", alert.alert_id, alert.type, alert.conversation)


def _fan_out(work: Work, targets: list[str]) -> Alert | None:
    delivery = outbox.next_due(work.tx, LOG)
    if delivery is None:
        return None
    alert = outbox.alert_of(work.tx, delivery)
    for target in targets:
        # A note needs a conversation whose events reach us. Otherwise a workflow that locks on
        # every outgoing message would renew the lease on its own warning, for ever.
        chatwoot = delivery.chatwoot
        if target == OPEN and names.kind_of(alert.conversation) == "chatwoot":
            chatwoot = alert.conversation
        if (target in (NOTE, OPEN) and not chatwoot) or (
            target == OPEN and alert.type != "handoff_requested"
        ):
            continue
        work.tx.insert(Delivery(alert.id, target, chatwoot, work.now))
    work.tx.update(delivery, replace(delivery, state="delivered"))
    return alert


def deliver(service: Service, target: str) -> None:
    while not service.stopping and (reserved := service.run(_reserve, target)):
        delivery, alert = reserved
        if delivery.state != "pending":
            continue
        problem = None
        try:
            service.receivers[target](outputs.Alert.of(alert), delivery.chatwoot)
        except Undeliverable as error:
            problem = error
            log.warning("Alert %s did not reach %s: %s", alert.alert_id, target, error)
        service.run(_finish, delivery, problem)


def _reserve(work: Work, target: str) -> tuple[Delivery, Alert] | None:
    delivery = outbox.next_due(work.tx, target)
    if delivery is None:
        return None
    alert = outbox.alert_of(work.tx, delivery)
    if _overtaken(work, alert, target):
        new = replace(delivery, state="dropped")
    else:
        new = replace(delivery, attempts=delivery.attempts + 1, due_at=work.now + RESERVED_FOR)
    return work.tx.update(delivery, new), alert


def _overtaken(work: Work, alert: Alert, target: str) -> bool:
    if alert.type == "lease_expiring":
        return holds.load(work, alert.conversation).own.expires_at != alert.expires_at
    # Opening it now would undo an agent's resolve.
    return target == OPEN and not holds.load(work, alert.conversation).silenced


def _finish(work: Work, reserved: Delivery, problem: Undeliverable | None) -> None:
    old = outbox.current(work.tx, reserved)
    if problem is None:
        work.tx.update(old, replace(old, state="delivered", error=None))
    elif old.state == "pending":
        backoff = min(2 ** min(old.attempts - 1, 20), LONGEST_BACKOFF)
        state = "dropped" if problem.permanent else "pending"
        work.tx.update(
            old, replace(old, state=state, error=str(problem), due_at=work.now + backoff)
        )
