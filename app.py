"""The WSGI app, for `gunicorn app:app`. `handoff serve` runs the same thing."""

from handoff import settings, startup

app = startup.build_app(settings.load())
