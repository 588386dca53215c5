"""What a builder gets on importing each file in n8n's editor."""

import shutil
import uuid

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.n8n import KIT, OWNER
from tests.support.server import KEY

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE = 120_000


@pytest.fixture(scope="module")
def editor(n8n):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        context = browser.new_context(base_url=n8n.url)
        context.set_default_timeout(PATIENCE)
        login = {"emailOrLdapLoginId": OWNER["email"], "password": OWNER["password"]}
        assert context.request.post("/rest/login", data=login).ok
        yield context
        browser.close()


@pytest.fixture(scope="module")
def credential(n8n):
    n8n.add_credential("OpenAI account", "openAiApi", {"apiKey": "test-only", "url": n8n.url})
    n8n.add_credential("Chatwoot", "httpHeaderAuth", {"name": "Api-Access-Token", "value": "test"})
    return n8n.add_credential("Handoff", "httpBearerAuth", {"token": KEY})


def saves_the_workflow(response):
    return response.request.method == "POST" and response.url.endswith("/rest/workflows")


@pytest.mark.parametrize("path", sorted(KIT.glob("*.json")), ids=lambda path: path.stem)
def test_an_import_is_ready_to_publish_under_a_secret_url(editor, credential, path):
    page = editor.new_page()
    page.goto("/workflow/new")
    page.wait_for_selector("[data-test-id=canvas-add-button]")

    with page.expect_response(saves_the_workflow) as saved:
        page.set_input_files("[data-test-id=workflow-import-input]", path)

    expect(page.get_by_role("button", name="Publish", exact=True)).to_be_enabled(timeout=PATIENCE)
    nodes = saved.value.json()["data"]["nodes"]
    page.close()
    (webhook,) = (node for node in nodes if node["type"] == "n8n-nodes-base.webhook")
    secret = webhook["parameters"]["path"]
    assert uuid.UUID(secret).version == 4
    assert secret not in path.read_text()
    for call in (node for node in nodes if "url" in node["parameters"]):
        assert call["parameters"]["options"]["timeout"] <= 60_000
        if call["parameters"]["url"].startswith("http://handoff:8080/"):
            assert call["credentials"]["httpBearerAuth"]["id"] == credential
