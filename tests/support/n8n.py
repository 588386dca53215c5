"""A real n8n on loopback, driven through the API that its own editor uses."""

import json
import os
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import requests

from tests.support.server import free_port, until

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
LAUNCHER = CACHE / "handoff" / "n8n-2.41.1" / "n8n"
KIT = Path(__file__).parents[2] / "n8n"
ENDED = ("success", "error", "crashed")
OWNER = {"email": "owner@example.com", "password": "Test-only-1"}
SETTINGS = {
    "N8N_ENCRYPTION_KEY": "test-only",
    "N8N_LISTEN_ADDRESS": "127.0.0.1",
    "N8N_HOST": "127.0.0.1",
    "N8N_SECURE_COOKIE": "false",
    "N8N_PYTHON_ENABLED": "false",
    "N8N_PUBLIC_API_DISABLED": "true",
    "EXECUTIONS_DATA_PRUNE": "false",
    # The rest would call n8n's own servers.
    "N8N_DIAGNOSTICS_ENABLED": "false",
    "N8N_PERSONALIZATION_ENABLED": "false",
    "N8N_VERSION_NOTIFICATIONS_ENABLED": "false",
    "N8N_VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED": "false",
    "N8N_TEMPLATES_ENABLED": "false",
    "N8N_DYNAMIC_BANNERS_ENABLED": "false",
    "N8N_AI_GATEWAY_ENABLED": "false",
    "N8N_LICENSE_AUTO_RENEW_ENABLED": "false",
    "N8N_LICENSE_DETACH_FLOATING_ON_SHUTDOWN": "false",
    "N8N_COMMUNITY_PACKAGES_ENABLED": "false",
    "N8N_VERIFIED_PACKAGES_ENABLED": "false",
    "N8N_DISABLED_MODULES": "mcp-registry,community-packages",
}


def load(name, replace):
    """A workflow of the kit, with each key of `replace`, such as a base URL, swapped."""
    text = (KIT / f"{name}.json").read_text()
    for old, new in replace.items():
        text = text.replace(old, new)
    return json.loads(text)


def node(workflow, name):
    (found,) = (node for node in workflow["nodes"] if node["name"] == name)
    return found


class N8n:
    """Slow to start, so start one and publish workflows into it as they are needed."""

    def __init__(self, directory, **settings):
        self.directory = Path(directory)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = SETTINGS | {
            "N8N_USER_FOLDER": str(directory),
            "N8N_PORT": str(self.port),
            "N8N_RUNNERS_BROKER_PORT": str(free_port()),
            **settings,
        }
        self.session = requests.Session()

    def __enter__(self):
        assert LAUNCHER.exists(), "n8n is not installed: run tests/e2e/install.sh"
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / "n8n.log").open("a") as log:
            self.process = subprocess.Popen(
                [LAUNCHER, "start"],
                # Nothing else is inherited, so no proxy or database of the developer's applies.
                env={"PATH": os.environ["PATH"], "HOME": str(self.directory), **self.settings},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            until(self._started, timeout=300)
            self.api("POST", "/owner/setup", OWNER | {"firstName": "Test", "lastName": "Owner"})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _started(self):
        # The readiness route answers before the API is mounted.
        log = (self.directory / "n8n.log").read_text()
        assert self.process.poll() is None, log
        return "Editor is now accessible" in log

    def api(self, method, path, body=None, **query):
        url = f"{self.url}/rest{path}"
        response = self.session.request(method, url, json=body, params=query, timeout=60)
        assert response.ok, response.text
        return response.json()["data"]

    def add_credential(self, name, type, data):
        return self.api("POST", "/credentials", {"name": name, "type": type, "data": data})["id"]

    def publish(self, workflow, credentials=None):
        """Publish under a fresh webhook path. `credentials` maps each name to its data."""
        workflow, path, ids = json.loads(json.dumps(workflow)), str(uuid.uuid4()), {}
        for each in workflow["nodes"]:
            if each["type"] == "n8n-nodes-base.webhook":
                each["webhookId"] = each["parameters"]["path"] = path
            for type, reference in each.get("credentials", {}).items():
                if (name := reference["name"]) not in ids:
                    ids[name] = self.add_credential(f"{name} {path}", type, credentials[name])
                reference["id"] = ids[name]
        saved = self.api("POST", "/workflows", workflow)
        self.api("POST", f"/workflows/{saved['id']}/activate", {"versionId": saved["versionId"]})
        flow = Flow(self, saved["id"], f"{self.url}/webhook/{path}")
        # A preflight finds the webhook without running it.
        preflight = {"Origin": self.url, "Access-Control-Request-Method": "POST"}
        until(lambda: requests.options(flow.url, headers=preflight, timeout=30).ok, 60)
        return flow


@dataclass
class Run:
    """A finished execution. `output` has the items of each node that ran without an error."""

    status: str
    seconds: float
    last_node: str
    error: str | None
    output: dict


class Flow:
    """A published workflow."""

    def __init__(self, n8n, id, url):
        self.n8n, self.id, self.url = n8n, id, url
        self._seen = set()

    def post(self, body):
        response = requests.post(self.url, json=body, timeout=30)
        assert response.status_code == 200, response.text

    def run(self, body):
        self.post(body)
        return self.finished(1)[0]

    def finished(self, count, timeout=120):
        """Wait for `count` more runs to end, and return all new ones in the order they began."""
        ids = until(lambda: len(new := self._having(*ENDED) - self._seen) >= count and new, timeout)
        self._seen.update(ids)
        return [self._read(id) for id in sorted(ids, key=int)]

    def waiting(self, count):
        """Wait until `count` runs are at a Wait node that resumes on a webhook."""
        ids = until(lambda: len(found := self._having("waiting")) == count and found, 120)
        return sorted(ids, key=int)

    def resume(self, id):
        run = self.n8n.api("GET", f"/executions/{id}")
        token = _unflatten(json.loads(run["data"]))["resumeToken"]
        url = f"{self.n8n.url}/webhook-waiting/{id}"
        requests.get(url, params={"signature": token}, timeout=30).raise_for_status()
        return self.finished(1)[0]

    def _having(self, *statuses):
        time.sleep(0.1)  # Listing is costly enough to slow the runs being watched.
        mine = json.dumps({"workflowId": self.id, "status": statuses})
        listed = self.n8n.api("GET", "/executions", filter=mine, limit=100)["results"]
        return {run["id"] for run in listed}

    def _read(self, id):
        run = self.n8n.api("GET", f"/executions/{id}")
        result = _unflatten(json.loads(run["data"]))["resultData"]
        started, stopped = (datetime.fromisoformat(run[k]) for k in ("startedAt", "stoppedAt"))
        output = {
            name: [item["json"] for items in last["data"]["main"] for item in items or []]
            for name, (*_, last) in result["runData"].items()
            if "main" in last.get("data", {})
        }
        error = result.get("error", {}).get("message")
        seconds = (stopped - started).total_seconds()
        return Run(run["status"], seconds, result["lastNodeExecuted"], error, output)


def _unflatten(table):
    """n8n stores a run in the `flatted` format, where every nested string is an index."""

    def resolve(value):
        if isinstance(value, str):
            value = table[int(value)]
        if isinstance(value, dict):
            return {key: resolve(item) for key, item in value.items()}
        return [resolve(item) for item in value] if isinstance(value, list) else value

    return resolve("0")
