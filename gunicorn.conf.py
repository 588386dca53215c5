"""Gives `gunicorn app:app` the set-up that `handoff serve` has."""

from handoff import logs, server, settings, startup

logs.start()
startup.prepare(settings.load())
globals().update(server.options(settings.load()))
