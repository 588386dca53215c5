"""`python -m bench [--quick] [SECTION...]` prints each section as Markdown."""

import logging
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import click

from bench import calls, footprint, scale, stalls, takeovers, turn
from bench.run import Bench
from tests.support.n8n import CACHE

SECTIONS = {
    "calls": calls.sqlite,
    "turn": turn.section,
    "stalls": stalls.section,
    "footprint": footprint.section,
    "postgres": calls.postgres,
    "takeovers": takeovers.section,
    "scale": scale.sqlite,
}
ON_REQUEST = {"postgres-scale": scale.postgres}
ALL = SECTIONS | ON_REQUEST


@click.command(epilog=f"Sections: {', '.join(ALL)}.")
@click.argument("sections", nargs=-1, type=click.Choice(list(ALL)), metavar="[SECTION]...")
@click.option("--quick", is_flag=True, help="Small counts, to try a change. Not for figures.")
@click.option("--seed", default=1, show_default=True)
def main(sections, quick, seed):
    """Measure Handoff beside its baselines. With no SECTION, run all but postgres-scale."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    logging.getLogger("handoff").setLevel(logging.ERROR)  # the seeded stores' alerts
    print(
        f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start, seed {seed}{', quick' * quick}.",
        flush=True,
    )
    failed = []
    (CACHE / "handoff").mkdir(parents=True, exist_ok=True)
    for name in sections or SECTIONS:
        started = time.monotonic()
        print(f"\n## {ALL[name].__doc__}\n", flush=True)
        try:
            # Not under /tmp, which is often in memory and would make a durable write free.
            with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE / "handoff") as directory:
                print(ALL[name](Bench(Path(directory), seed, quick)), flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"({name} took {time.monotonic() - started:.0f} s)", file=sys.stderr)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
