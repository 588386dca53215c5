"""The background jobs of one worker."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from handoff.channels import http
from handoff.service import Service
from handoff.usecases import events, outbox, retention, sweep
from storage.transaction import StorageError

log = logging.getLogger("handoff")


class _Every(BaseTrigger):  # type: ignore[misc]
    """Counts from now, so that a stall or a clock set forward leaves no missed runs to walk."""

    def __init__(self, seconds: float) -> None:
        self._gap = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self._gap


class _Scheduler(BackgroundScheduler):  # type: ignore[misc]
    def _process_jobs(self) -> float | None:
        """APScheduler plans by the wall clock, and would sleep through one that is set back."""
        wait: float | None = super()._process_jobs()
        if wait is None or wait < 2:
            return wait
        for job in self.get_jobs():
            job.modify(next_run_time=datetime.now(UTC))
        return 0


def start(service: Service) -> BackgroundScheduler:
    def deadlines() -> None:
        sweep.sweep(service)
        outbox.announce(service)

    jobs: list[tuple[Callable[[], object], float]] = [
        (deadlines, 1),
        (partial(events.wake_superseded, service), 0.25),
        (partial(retention.erase_old_text, service), 600),
        *[(partial(outbox.deliver, service, target), 0.5) for target in service.receivers],
    ]
    # A job that is still running is skipped, which is as it should be and not worth a warning.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = _Scheduler(
        timezone=UTC,
        executors={"default": ThreadPoolExecutor(len(jobs) + 1)},
        job_defaults={"misfire_grace_time": None},
    )
    for job, seconds in jobs:
        scheduler.add_job(_guarded, _Every(seconds), [job], next_run_time=datetime.now(UTC))
    scheduler.add_job(_say_what_chatwoot_allows, args=[service])
    scheduler.start()
    return scheduler


def _guarded(job: Callable[[], object]) -> None:
    try:
        job()
    except StorageError as error:
        log.error("%s", error)


def _say_what_chatwoot_allows(service: Service) -> None:
    if service.chatwoot is None:
        log.info(
            "With no HANDOFF_CHATWOOT_TOKEN, Chatwoot is not read before a send, "
            "so an agent's reply whose webhook is lost will not stop the bot."
        )
        return
    with suppress(http.NoAnswer):  # then the first read finds out
        service.chatwoot.profile()
