"""Schemathesis against the real server, from the OpenAPI document that it serves."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.server import KEY, Server

EXAMPLES = 500 if os.environ.get("HANDOFF_TEST_SOAK") else 30
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "ignored_auth",
]
# Most random names are refused at once, which would leave the use cases untried.
HOOKS = """
import zlib
import schemathesis

NAMES = ["3:42", "+12025550143", "telegram:1", None]

@schemathesis.hook
def before_call(context, case, kwargs):
    for fields in (case.query, case.body):
        if isinstance(fields, dict):
            if "wait" in fields:
                fields["wait"] = 0
            name = NAMES[zlib.crc32(ascii(fields).encode()) % len(NAMES)]
            if name and "conversation" in fields:
                fields["conversation"] = name
                for other in ("account_id", "conversation_id", "ticket"):
                    fields.pop(other, None)
                if case.path in ("/v1/send", "/v1/claim"):
                    fields |= {"epoch": 0, "intent_id": fields.get("intent_id") or "i"}
                    fields["text"] = None if fields.get("payload") else fields.get("text") or "Hi"
"""


def test_every_answer_fits_the_document_and_none_is_a_500(tmp_path, chatwoot, whatsapp):
    (tmp_path / "hooks.py").write_text(HOOKS)
    with Server(tmp_path, **chatwoot.settings, **whatsapp.settings) as server:
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {KEY}", "--checks", ",".join(CHECKS)),
            *("--phases", "coverage,fuzzing", "--seed", "1", "--max-examples", str(EXAMPLES)),
        ]
        env = os.environ | {"SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(tmp_path)}
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        print(result.stdout)
        assert result.returncode == 0, result.stderr
        assert server.get("/v1/history")["items"]
    assert "ERROR" not in server.log
