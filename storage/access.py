"""Queries on keys and grants."""

from storage.records import Key
from storage.transaction import Transaction


def key_with(tx: Transaction, digest: str) -> Key | None:
    return tx.first(Key, "WHERE digest = ?", digest)


def key_named(tx: Transaction, name: str) -> Key | None:
    return tx.first(Key, "WHERE name = ?", name)


def keys(tx: Transaction) -> list[Key]:
    return tx.select(Key, "ORDER BY name")


def remove_key(tx: Transaction, name: str) -> bool:
    return bool(tx.execute("DELETE FROM keys WHERE name = ? RETURNING id", name))


def granted(tx: Transaction, actor: str, action: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM grants WHERE actor = ? AND action = ?", actor, action))


def grant(tx: Transaction, actor: str, action: str) -> None:
    tx.execute("INSERT INTO grants VALUES (?, ?) ON CONFLICT DO NOTHING", actor, action)


def revoke(tx: Transaction, actor: str, action: str) -> bool:
    sql = "DELETE FROM grants WHERE actor = ? AND action = ? RETURNING actor"
    return bool(tx.execute(sql, actor, action))


def grants(tx: Transaction) -> list[tuple[str, str]]:
    return tx.execute("SELECT actor, action FROM grants ORDER BY actor, action")
