"""gunicorn, set up for Handoff."""

import logging
import math
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from handoff import logs, startup
from handoff.errors import BadSetting
from handoff.settings import Settings

log = logging.getLogger("handoff")


def options(settings: Settings) -> dict[str, Any]:
    def ready(arbiter: Any) -> None:
        store = startup.open_store(settings).location
        log.info("Handoff is at %s, with its store in %s", arbiter.LISTENERS[0], store)
        log.info("The key is in %s", startup.where_key_is(settings))

    return {
        "bind": settings.bind,
        "workers": settings.workers,
        "worker_class": "handoff.worker.Worker",
        # The longest that a caller may keep us waiting. Proxies drop idle connections sooner.
        "keepalive": 75,
        # A send may wait out another, read Chatwoot and then take its own time.
        "graceful_timeout": math.ceil(2 * settings.send_timeout + 10),
        "control_socket_disable": True,
        "loglevel": "warning",
        "proc_name": "handoff",
        "when_ready": ready,
        "worker_int": _free_waiting_calls,
        "worker_exit": _close,
    }


def _running(worker: Any) -> list[tuple[Any, Any]]:
    """The worker's service and scheduler, unless it failed to start."""
    extensions = worker.wsgi.extensions if hasattr(worker, "wsgi") else {}
    return [extensions["handoff"]] if "handoff" in extensions else []


def _free_waiting_calls(worker: Any) -> None:
    for service, _ in _running(worker):
        service.stop()


def _close(_: object, worker: Any) -> None:
    for service, scheduler in _running(worker):
        scheduler.shutdown()
        service.store.close()


class Server(BaseApplication):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        super().__init__()

    def load_config(self) -> None:
        for name, value in options(self._settings).items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return startup.build_app(self._settings)

    def run(self) -> None:
        arbiter = Arbiter(self)
        try:
            arbiter.run()
        except SystemExit as stop:
            if arbiter.worker_age or not stop.code:  # with a worker started, it had its port
                raise
            raise BadSetting(
                f"HANDOFF_BIND must be a free port on this machine, not {self._settings.bind}."
            ) from None


def serve(settings: Settings) -> None:
    logs.start()
    startup.prepare(settings)
    Server(settings).run()
