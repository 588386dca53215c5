"""The pins against pyproject.toml, and compose.yaml against the server. Nothing is downloaded."""

import json
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from handoff import server, settings

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"].values()
RUNTIME = [*PYPROJECT["project"]["dependencies"], *[line for extra in EXTRAS for line in extra]]
PINS = (ROOT / "requirements.txt").read_text().splitlines()
DEV_PINS = (ROOT / "requirements-dev.txt").read_text().splitlines()
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def applying(lines, extras=()):
    return [
        r
        for r in map(Requirement, lines)
        if not r.marker or any(r.marker.evaluate({"extra": extra}) for extra in ("", *extras))
    ]


def versions(pins):
    return {canonicalize_name(r.name): str(r.specifier).removeprefix("==") for r in applying(pins)}


def drift(declared, pins):
    """Follows each dependency through the metadata of the installed packages."""
    pinned, problems, seen = versions(pins), set(), set()
    wanted = applying(declared)
    while wanted:
        r = wanted.pop()
        name = canonicalize_name(r.name)
        if name not in pinned:
            problems.add(f"{name} is not pinned")
        elif not r.specifier.contains(pinned[name], prereleases=True):
            problems.add(f"{name} is pinned outside {r.specifier}")
        if name in pinned and (key := (name, frozenset(r.extras))) not in seen:
            seen.add(key)
            wanted += applying(metadata.requires(name) or [], r.extras)
    needed = {name for name, _ in seen}
    return problems | {f"{name} is not needed" for name in pinned.keys() - needed}


def test_the_pins_are_exactly_what_pyproject_needs_with_every_extra():
    assert drift(RUNTIME, PINS) == set(), "run `make pins`"


def test_the_dev_pins_are_exactly_what_the_dev_group_needs():
    assert drift(PYPROJECT["dependency-groups"]["dev"], DEV_PINS) == set(), "run `make pins`"


def test_every_pin_is_one_version_and_the_two_files_agree():
    assert {tuple(s.operator for s in Requirement(p).specifier) for p in PINS + DEV_PINS} == {
        ("==",)
    }
    assert versions(PINS + DEV_PINS) == versions(DEV_PINS + PINS)


def without(lines, name):
    return [line for line in lines if Requirement(line).name != name]


@pytest.mark.parametrize(
    ("declared", "pins", "problem"),
    [
        ([*RUNTIME, "redis"], PINS, "redis is not pinned"),
        ([*RUNTIME, "flask>=99"], PINS, "flask is pinned outside >=99"),
        (without(RUNTIME, "apsw"), PINS, "apsw is not needed"),
        (RUNTIME, without(PINS, "apprise"), "apprise is not pinned"),
        (RUNTIME, without(PINS, "jinja2"), "jinja2 is not pinned"),
        (RUNTIME, without(PINS, "psycopg-pool"), "psycopg-pool is not pinned"),
    ],
    ids=["added", "raised", "removed", "our extra", "indirect", "a dependency's extra"],
)
def test_drift_is_noticed(declared, pins, problem):
    assert problem in drift(declared, pins)


def test_compose_outwaits_the_longest_graceful_stop():
    slowest = settings.load({"HANDOFF_SEND_TIMEOUT": "120"})
    with pytest.raises(settings.BadSetting):
        settings.load({"HANDOFF_SEND_TIMEOUT": "121"})
    period = int(SERVICES["handoff"]["stop_grace_period"].removesuffix("s"))
    assert period > server.options(slowest)["graceful_timeout"]


def test_compose_publishes_on_loopback_unless_told_otherwise():
    ports = [port for service in SERVICES.values() for port in service["ports"]]
    assert [port.rsplit(":", 2)[0] for port in ports] == ["${PUBLISH_ON:-127.0.0.1}"] * 2


def test_compose_serves_where_the_workflows_call_and_stores_in_its_volume():
    given = settings.load(SERVICES["handoff"]["environment"])
    assert SERVICES["handoff"]["volumes"] == [f"handoff:{given.data_dir}"]
    workflow = json.loads((ROOT / "n8n" / "chatwoot-bot.json").read_text())
    urls = [node["parameters"]["url"] for node in workflow["nodes"] if "url" in node["parameters"]]
    assert {url.split("/")[2] for url in urls} == {given.bind.replace("0.0.0.0", "handoff")}
