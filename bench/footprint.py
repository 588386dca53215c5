"""Idle memory, and the time from start to first answer."""

import re
import subprocess
import time
from pathlib import Path
from statistics import median

from bench.report import table, verdict
from tests.support import providers, webhooks
from tests.support.server import KEY, Server

IDLE = 2


def section(bench):
    """Memory and start"""
    starts, memory, resident = [], [], []
    with providers.Chatwoot() as chatwoot:
        for number in range(bench.choose(5, quick=2)):
            server = Server(bench.directory / str(number), **chatwoot.settings)
            started = time.perf_counter()
            with server:
                assert server.post("/v1/check", conversation="3:42")["bot_may_reply"]
                starts.append(time.perf_counter() - started)
                _use(server)
                time.sleep(IDLE)
                sizes = [_sizes(pid) for pid in _processes(server)]
            # The processes map the same files, and PSS would share those with this benchmark too.
            memory.append(sum(s["Pss_Anon"] for s in sizes) + max(s["RssFile"] for s in sizes))
            resident.append(sum(s["VmRSS"] for s in sizes))
    size, start = median(memory), median(starts)
    return table(
        "Measure | Figure | Target | Result",
        [
            [
                f"Idle memory, {len(sizes)} processes",
                f"{size:.0f} MB",
                "80 MB",
                verdict(size <= 80),
            ],
            ["Their RSS added up, which counts shared pages twice", f"{median(resident):.0f} MB"],
            ["Start to first answer", f"{start:.2f} s", "1 s", verdict(start <= 1)],
        ],
    )


def _use(server):
    """So that whatever is loaded at first use is counted."""
    ticket = server.post("/v1/events/chatwoot", webhooks.customer_message())["ticket"]
    assert server.post("/v1/send", ticket=ticket, text="Hello")["ok"]
    assert server.post("/v1/lock", conversation=webhooks.PHONE)["ok"]
    assert server.call("GET", "/", KEY).ok


def _processes(server):
    return subprocess.check_output(["pgrep", "-g", str(server.process.pid)], text=True).split()


def _sizes(pid):
    text = "".join(Path("/proc", pid, name).read_text() for name in ("status", "smaps_rollup"))
    return {name: int(kb) * 1024 / 1e6 for name, kb in re.findall(r"(\w+):\s+(\d+) kB", text)}
