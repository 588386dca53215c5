"""Gives `gunicorn app:app` the set-up that `handoff serve` has."""

from handoff import server, settings, startup

startup.start_logging()
startup.prepare(settings.load())
globals().update(server.options(settings.load()))
