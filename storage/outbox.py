"""Queries on alerts that are on their way out."""

from storage.records import Alert, Delivery
from storage.transaction import Transaction, placeholders


def next_due(tx: Transaction, target: str) -> Delivery | None:
    tx.lock(f"deliveries to {target}")
    clause = "WHERE state = 'pending' AND target = ? AND due_at <= ? ORDER BY due_at, id"
    return tx.first(Delivery, clause, target, tx.now)


def current(tx: Transaction, delivery: Delivery) -> Delivery:
    tx.lock(f"deliveries to {delivery.target}")
    return tx.select(Delivery, "WHERE id = ?", delivery.id)[0]


def alert_of(tx: Transaction, delivery: Delivery) -> Alert:
    return tx.select(Alert, "WHERE id = ?", delivery.alert)[0]


def deliveries_of(tx: Transaction, alerts: list[Alert]) -> list[Delivery]:
    ids = [alert.id for alert in alerts]
    return tx.select(Delivery, f"WHERE alert IN ({placeholders(ids)})", *ids) if ids else []


def backlog(tx: Transaction, targets: list[str]) -> int:
    where = f"state = 'pending' AND target IN ({placeholders(targets)})"
    return int(tx.execute(f"SELECT count(*) FROM deliveries WHERE {where}", *targets)[0][0])
