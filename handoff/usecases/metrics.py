"""Figures for Prometheus and the console. They live in the store, so every worker agrees."""

from typing import NamedTuple

from msgspec import Struct

from handoff.usecases.work import Work
from storage import marks, outbox
from storage.transaction import DAY

BUCKETS = (1, 5, 30, 60, 300, 900, 3600, 14400)
MODES = ("bot", "handoff_pending", "human")
STATES = ("sending", "sent", "failed", "uncertain")
STALE = ("human_owns", "handoff_pending", "stale_epoch")


class Day(NamedTuple):
    starts_at: float  # midnight UTC
    handoffs: int
    stale_replies_stopped: int
    mean_wait: float | None  # seconds until a person had the conversation


class Summary(Struct):
    running: bool
    conversations: dict[str, int]
    intents: dict[str, int]


def summary(work: Work) -> Summary:
    totals = marks.totals(work.tx)
    return Summary(
        work.now - work.tx.header.swept_at < 3,
        {mode: int(totals.get(f"mode:{mode}", 0)) for mode in MODES},
        {state: int(totals.get(f"intents:{state}", 0)) for state in STATES},
    )


def observe_wait(work: Work, seconds: float) -> None:
    work.tx.count("wait:count", daily=True)
    work.tx.count("wait:sum", max(seconds, 0), daily=True)
    for bound in BUCKETS:
        work.tx.count(f"wait:{bound}", seconds <= bound)


def days(work: Work, count: int) -> list[Day]:
    first = int(work.now // DAY) - count + 1
    found = {(day, name): value for day, name, value in marks.daily(work.tx, first)}
    return [
        Day(
            day * DAY,
            int(found.get((day, "handoffs"), 0)),
            int(sum(found.get((day, f"refused:{reason}"), 0) for reason in STALE)),
            found.get((day, "wait:sum"), 0) / n if (n := found.get((day, "wait:count"))) else None,
        )
        for day in range(first, first + count)
    ]


def exposition(work: Work, targets: list[str]) -> str:
    totals = marks.totals(work.tx)
    lines = []

    def family(name: str, kind: str, about: str, samples: dict[str, float]) -> None:
        lines.extend([f"# HELP handoff_{name} {about}", f"# TYPE handoff_{name} {kind}"])
        lines.extend(f"handoff_{name}{tail} {value:.15g}" for tail, value in samples.items())

    def by(label: str, prefix: str, always: tuple[str, ...]) -> dict[str, float]:
        seen = {name.removeprefix(prefix) for name in totals if name.startswith(prefix)}
        return {f'{{{label}="{v}"}}': totals.get(prefix + v, 0) for v in sorted(seen | {*always})}

    modes = by("mode", "mode:", MODES)
    states = by("state", "intents:", STATES)
    waits = {f'_bucket{{le="{bound}"}}': totals.get(f"wait:{bound}", 0) for bound in BUCKETS}
    waits['_bucket{le="+Inf"}'] = waits["_count"] = totals.get("wait:count", 0)
    waits["_sum"] = totals.get("wait:sum", 0)
    refused = by("reason", "refused:", (*STALE, "superseded"))
    backlog = outbox.backlog(work.tx, targets)
    sweep_age = round(work.now - work.tx.header.swept_at, 3)

    family("conversations", "gauge", "Conversation names, by mode.", modes)
    family("intents", "gauge", "Send intents, by state.", states)
    family(
        "handoffs_total", "counter", "Times the bot was stopped.", {"": totals.get("handoffs", 0)}
    )
    family("proposals_refused_total", "counter", "Proposals that the gate refused.", refused)
    family("time_to_human_seconds", "histogram", "From handoff_pending to human.", waits)
    family("alert_backlog", "gauge", "Alert deliveries not yet made.", {"": backlog})
    family("last_sweep_age_seconds", "gauge", "Since deadlines were last swept.", {"": sweep_age})
    return "\n".join(lines) + "\n"
