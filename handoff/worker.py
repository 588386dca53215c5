"""gunicorn's threaded worker, with Handoff's shutdown."""

from types import FrameType

from gunicorn.workers.gthread import ThreadWorker


class Worker(ThreadWorker):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Waiting calls answer now. Sends in flight get the graceful timeout to finish."""
        if app := getattr(self, "wsgi", None):
            app.extensions["handoff"][0].stop()
        super().handle_exit(sig, frame)

    def run(self) -> None:
        service, scheduler = self.wsgi.extensions["handoff"]  # type: ignore[attr-defined]
        try:
            super().run()
        finally:
            service.stop()
            scheduler.shutdown()
            service.store.close()
