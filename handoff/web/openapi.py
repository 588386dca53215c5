"""The OpenAPI document, generated from the types that validate the input."""

from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from handoff.outputs import Decision, Failed, Health, Received
from handoff.web.api import CALLS
from handoff.web.webhooks import HOOKS

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
Schema = dict[str, Any]


@cache
def document() -> Schema:
    types = [Decision, Failed, Health, Received, *(hook.takes for hook in HOOKS)]
    types += [kind for call in CALLS for kind in (call.takes, call.gives)]
    refs, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    ref = dict(zip(types, refs, strict=True))

    def operation(summary: str, gives: Schema, kind: str = JSON, **more: Any) -> Schema:
        failed = "A failure. The message says what to change."
        responses = {
            "200": {"description": "The answer, yes or no.", "content": {kind: {"schema": gives}}},
            "default": {"description": failed, "content": {JSON: {"schema": ref[Failed]}}},
        }
        return {"summary": summary, "responses": responses, **more}

    def in_query(kind: type) -> list[Schema]:
        properties = schemas[kind.__name__]["properties"]
        return [
            {"name": name, "in": "query", "schema": schema} for name, schema in properties.items()
        ]

    def in_body(kind: type) -> Schema:
        return {"content": {JSON: {"schema": ref[kind]}, FORM: {"schema": ref[kind]}}}

    paths: dict[str, Schema] = {}
    for call in CALLS:
        about = {"description": f"Roles: {', '.join(['workflow', *call.roles])}."}
        given: dict[str, Schema] = {
            "GET": {"parameters": in_query(call.takes)},
            "POST": {"requestBody": in_body(call.takes)},
        }
        paths[call.path] = {
            method.lower(): operation(call.summary, ref[call.gives], JSON, **about, **given[method])
            for method in call.methods
        }

    keys: list[Schema] = [{"bearer": []}, {"header": []}]
    answers = {"anyOf": [ref[Decision], {"type": "array", "items": ref[Decision]}, ref[Received]]}
    for hook in HOOKS:
        webhook = {
            "description": "The webhook, or n8n's Webhook item.",
            "content": {JSON: {"schema": {}}},
        }
        takes: Schema = {"parameters": in_query(hook.takes), "requestBody": webhook}
        if hook.channel == "message":
            takes = {"requestBody": in_body(hook.takes)}
        security = [*keys, {"token": []}]
        paths[hook.path] = {"post": operation(hook.summary, answers, security=security, **takes)}

    text = {"type": "string"}
    hub = [
        {"name": f"hub.{name}", "in": "query", "schema": text}
        for name in ("mode", "verify_token", "challenge")
    ]
    paths["/v1/events/whatsapp"]["get"] = operation(
        "Meta's verification.", text, "text/plain", parameters=hub, security=[]
    )
    paths["/healthz"] = {
        "get": operation("Is the store writable, and the sweep running?", ref[Health], security=[])
    }
    paths["/metrics"] = {"get": operation("Figures for Prometheus.", text, "text/plain")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Handoff", "version": version("handoff")},
        "security": keys,
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
                "token": {"type": "apiKey", "in": "query", "name": "token"},
            },
        },
    }
