"""gunicorn, set up for Handoff."""

import logging
import math
from typing import Any

from gunicorn.app.base import BaseApplication

from handoff import startup
from handoff.settings import Settings

log = logging.getLogger("handoff")

# Room for every waiting call and every send, and then some. Threads start only when needed.
THREADS = 512


def options(settings: Settings) -> dict[str, Any]:
    def ready(_: object) -> None:
        log.info("Handoff is at http://%s, with its store in %s", settings.bind, settings.data_dir)
        log.info("The key is in %s", startup.where_key_is(settings))

    return {
        "bind": settings.bind,
        "workers": settings.workers,
        "worker_class": "handoff.worker.Worker",
        "threads": THREADS,
        "keepalive": 75,  # longer than proxies keep an idle connection
        # A send may wait out another, read Chatwoot and then take its own time.
        "graceful_timeout": math.ceil(2 * settings.send_timeout + 10),
        "control_socket_disable": True,
        "loglevel": "warning",
        "proc_name": "handoff",
        "when_ready": ready,
    }


class Server(BaseApplication):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        super().__init__()

    def load_config(self) -> None:
        for name, value in options(self._settings).items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return startup.build_app(self._settings)


def serve(settings: Settings) -> None:
    startup.start_logging()
    startup.prepare(settings)
    Server(settings).run()
