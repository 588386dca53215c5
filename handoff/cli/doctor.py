"""`handoff doctor`."""

import logging
import shutil
import textwrap
from collections import Counter

import click

from handoff import logs
from handoff.channels.probes import Finding
from handoff.cli.common import as_json, plain, print_json, service
from handoff.usecases import diagnosis

COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
INDENT = " " * 20


def _print(finding: Finding) -> None:
    width = max(min(shutil.get_terminal_size().columns, 100) - len(INDENT), 30)
    lines = [
        line
        for text in (finding.message, finding.fix and f"Fix: {finding.fix}")
        if text
        for line in textwrap.wrap(
            plain(text), width, break_long_words=False, break_on_hyphens=False
        )
    ]
    status = click.style(f"{finding.status:9}", fg=COLOURS[finding.status])
    click.echo(f"{status}{finding.check:11}" + f"\n{INDENT}".join(lines))


@click.command("doctor")
@as_json
def doctor_command(as_json: bool) -> None:
    """Test the store, the providers and the alerts.

    It sends the team one test alert, and never writes to a customer. It exits with 1 if it finds
    a problem; a warning may be fine for your set-up.
    """
    logs.start()
    logging.getLogger("handoff").setLevel(logging.ERROR)  # its warnings would repeat the findings
    findings = []
    for finding in diagnosis.examine(service()):
        findings.append(finding)
        if not as_json:
            _print(finding)
    found = Counter(finding.status for finding in findings)
    if as_json:
        print_json({"ok": not found["problem"], "items": findings})
    else:
        click.echo(f"\nProblems: {found['problem']}. Warnings: {found['warning']}.")
    raise SystemExit(1 if found["problem"] else 0)
