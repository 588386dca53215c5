"""Gets the store and the main key ready, once, and builds a process's service and app."""

import os
import secrets
from functools import cache
from typing import TYPE_CHECKING

from handoff import logs
from handoff.errors import BadSetting
from handoff.settings import Settings
from storage import sqlite
from storage.transaction import Store

if TYPE_CHECKING:
    from flask import Flask

    from handoff.service import Service

_inodes: dict[Settings, int] = {}


@cache
def prepare(settings: Settings) -> str:
    """Returns the main key.

    Workers inherit the cache and the inode from the master. So one that restarts after the store's
    file has gone neither creates nor accepts another, in which the bot might own everything.
    """
    if settings.apprise_urls:
        from handoff.channels import receivers

        receivers.configured(settings, None)  # a bad URL stops the start
    if settings.database_url:
        return _prepare_postgres(settings)
    try:
        os.makedirs(settings.data_dir, mode=0o700, exist_ok=True)
        key = settings.api_key or _key_in_file(settings)
    except OSError as error:
        raise BadSetting(
            f"HANDOFF_DATA_DIR must be a folder that Handoff can write: {error}"
        ) from None
    sqlite.prepare(settings.database)
    _inodes[settings] = settings.database.stat().st_ino
    return key


def _prepare_postgres(settings: Settings) -> str:
    from storage import postgres

    if not settings.api_key:
        so_far = f" The key so far is in {settings.key_file}." if settings.key_file.exists() else ""
        raise BadSetting(
            "HANDOFF_DATABASE_URL is set, so HANDOFF_API_KEY is needed too: "
            f"every replica must have the same key.{so_far}"
        )
    left_behind = settings.database if sqlite.has_conversations(settings.database) else None
    postgres.prepare(settings.database_url, left_behind)
    return settings.api_key


def _key_in_file(settings: Settings) -> str:
    path = settings.key_file
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(f"hk_{secrets.token_urlsafe(32)}\n")
        try:
            path.hardlink_to(draft)  # whole or not at all, and the first process wins
        except FileExistsError:
            pass
        finally:
            draft.unlink()
    key = path.read_text().strip()
    if len(key) < 8:
        raise BadSetting(f"{path} holds no key. Delete it, or set HANDOFF_API_KEY.")
    return key


def where_key_is(settings: Settings) -> str:
    return (
        "HANDOFF_API_KEY" if settings.api_key or settings.database_url else str(settings.key_file)
    )


def open_store(settings: Settings) -> Store:
    """Connects to nothing until it is first used."""
    if settings.database_url:
        from storage import postgres

        return postgres.PostgresStore(settings.database_url)
    return sqlite.SqliteStore(settings.database, inode=_inodes.get(settings, 0))


def open_service(settings: Settings) -> "Service":
    # Imported late, here and below, so that gunicorn's master stays small.
    from handoff.service import Service

    return Service(settings, open_store(settings))


def build_app(settings: Settings) -> "Flask":
    from handoff import scheduler
    from handoff.web.application import create_app

    logs.start()
    key = prepare(settings)
    service = open_service(settings)
    app = create_app(service, key)
    app.extensions["handoff"] = (service, scheduler.start(service))
    return app
