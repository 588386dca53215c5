"""The Flask app: its routes, and the one shape that every failure has."""

import logging

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from handoff.errors import Failure
from handoff.service import Service
from handoff.web import api, auth, console, openapi, webhooks, wire
from storage.transaction import StorageError

log = logging.getLogger("handoff")


def create_app(service: Service, main_key: str) -> Flask:
    app = Flask("handoff.web", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = wire.LARGEST_BODY
    # n8n follows a redirect by turning the POST into a GET with no body.
    app.url_map.strict_slashes = app.url_map.merge_slashes = False
    keys = auth.Keys(service, main_key)
    api.register(app, service, keys)
    webhooks.register(app, service, keys)
    console.register(app, service, keys)
    app.add_url_rule("/openapi.json", "openapi", lambda: wire.answer(openapi.document()))
    app.register_error_handler(Exception, _failed)
    return app


def _failed(error: Exception) -> Response:
    if isinstance(error, Failure):
        return wire.failure(error.status, error.code, str(error))
    if isinstance(error, StorageError):
        log.error("%s", error)
        message = "The store is locked, full or out of reach, so the answer is no. See the log."
        return wire.failure(503, "storage_unavailable", message)
    if isinstance(error, NotFound):
        return wire.failure(404, "not_found", "There is no such path. /openapi.json lists them.")
    if isinstance(error, MethodNotAllowed):
        methods = sorted(error.valid_methods or [])
        use = " or ".join(method for method in methods if method in ("GET", "POST"))
        response = wire.failure(405, "method_not_allowed", f"Use {use} on this path.")
        response.headers["Allow"] = ", ".join(methods)
        return response
    if isinstance(error, HTTPException):
        return wire.failure(error.code or 400, "bad_input", error.description or error.name)
    log.error("Failed in %s", request.endpoint, exc_info=error)
    return wire.failure(500, "internal", "Handoff failed, so the answer is no. See its log.")
