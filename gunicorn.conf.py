"""Gives `gunicorn app:app` the set-up that `handoff serve` has."""

from handoff import logs, server, settings, startup
from handoff.errors import BadSetting
from storage.transaction import StorageError

logs.start()
try:
    startup.prepare(settings.load())
except (BadSetting, StorageError) as error:
    raise SystemExit(f"Error: {error}") from None
globals().update(server.options(settings.load()))
