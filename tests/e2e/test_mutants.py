"""Tests of the tests: each must fail, for the right reason, on a copy that lacks a safeguard."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Each is a file, some of its text, and what replaces that text.
NO_EPOCH_CHECK = ("handoff/rules/gate.py", "if ticket.epoch != c.epoch:", "if False:")
NO_PENDING_STATE = (
    "handoff/rules/ownership.py",
    "mode=PENDING if sending else HUMAN,\n        owner=command",
    "mode=HUMAN,\n        owner=command",
)


def no_shared_transaction(gap):
    """A change commits, and `gap` seconds later its alert does."""
    split = f'tx.execute("COMMIT"); __import__("time").sleep({gap}); tx.execute("BEGIN IMMEDIATE")'
    return "handoff/usecases/alerts.py", "alert = tx.insert(", f"{split}; alert = tx.insert("


NO_SHRINKING = ("tests/test_model.py", "Phase.generate, Phase.shrink", "Phase.generate")


def failure(copy, edits, *tests):
    """What pytest says is wrong, without the source lines that it quotes."""
    for folder in ("handoff", "storage", "tests"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    for file, old, new in edits:
        text = (copy / file).read_text()
        assert text.count(old) == 1, f"{file} has changed, so this mutant must change too"
        (copy / file).write_text(text.replace(old, new))
    env = {k: v for k, v in os.environ.items() if not k.startswith("HANDOFF_")}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-x", "--tb=short", f"--basetemp={copy}/tmp", *tests],
        cwd=copy,
        env=env | {"PYTHONPATH": str(copy)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == pytest.ExitCode.TESTS_FAILED, run.stdout + run.stderr
    return "\n".join(line for line in run.stdout.splitlines() if not line.startswith(" "))


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (NO_EPOCH_CHECK, "stale_epoch"),
        (NO_PENDING_STATE, "'human' != 'handoff_pending'"),
        (no_shared_transaction(0), "in the_promises_hold"),
    ],
    ids=["epoch check", "pending state", "shared transaction"],
)
def test_the_model_fails_without_a_safeguard(tmp_path, edit, complaint):
    assert complaint in failure(tmp_path, [edit, NO_SHRINKING], "tests/test_model.py")


@pytest.mark.parametrize(
    ("edit", "test", "complaint"),
    [
        (NO_EPOCH_CHECK, "during_generation", "an old ticket passed the gate"),
        (NO_PENDING_STATE, "during_a_send", "a person was confirmed during a bot send"),
    ],
    ids=["epoch check", "pending state"],
)
def test_a_race_fails_without_its_safeguard(tmp_path, edit, test, complaint):
    assert complaint in failure(tmp_path, [edit], "tests/e2e/test_races.py", "-k", test)


def test_the_fault_run_names_each_safeguard_that_is_missing(tmp_path):
    # The gap is widened, or it would take thousands of kills to land in it.
    edits = [NO_EPOCH_CHECK, NO_PENDING_STATE, no_shared_transaction(0.2)]
    said = failure(tmp_path, edits, "tests/e2e/test_crashes.py", "-k", "whole_servers")
    for complaint in (
        "an old ticket passed the gate",
        "a late reply reached the customer",
        "a person was confirmed during a bot send",
        "a change has no alert",
    ):
        assert complaint in said
