"""Imports run one way, and SQL stays in storage/."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OUTER = ("handoff.web", "handoff.cli", "handoff.scheduler", "flask", "click")
MAY_NOT_IMPORT = {
    "storage": ("handoff",),
    "handoff/rules": (
        *OUTER,
        "handoff.usecases",
        "handoff.channels",
        "storage.transaction",
        "time",
    ),
    "handoff/channels": (*OUTER, "handoff.usecases", "handoff.service"),
    "handoff/usecases": OUTER,
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(("folder", "banned"), MAY_NOT_IMPORT.items())
def test_imports_run_one_way(folder, banned):
    found = {(path.name, name) for path in (ROOT / folder).glob("*.py") for name in imports(path)}
    assert found
    assert [(file, name) for file, name in found if name.startswith(banned)] == []


def test_only_storage_speaks_sql():
    sql = re.compile(r"\.execute\(|\b(SELECT|WHERE|INSERT INTO) ")
    assert [p.name for p in (ROOT / "handoff").rglob("*.py") if sql.search(p.read_text())] == []
