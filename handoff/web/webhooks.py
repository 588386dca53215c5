"""The event routes."""

import hmac
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from flask import Flask, Request, Response
from flask.globals import request_ctx

from handoff import decoding, inputs
from handoff.channels import chatwoot, evolution, message, whatsapp
from handoff.channels.event import Event
from handoff.errors import Forbidden, Unauthorized
from handoff.outputs import Received
from handoff.service import Service
from handoff.settings import Settings
from handoff.usecases import events
from handoff.usecases.access import EVENTS, Caller
from handoff.usecases.inbox import Delivered
from handoff.web import auth, wire
from handoff.web.wire import MIB


class Hook(NamedTuple):
    channel: str
    takes: type[inputs.Input]
    largest: int
    summary: str

    @property
    def path(self) -> str:
        return f"/v1/events/{self.channel}"


HOOKS = [
    Hook("chatwoot", inputs.ChatwootOptions, 4 * MIB, "A Chatwoot webhook."),
    Hook("whatsapp", inputs.EventOptions, 4 * MIB, "A WhatsApp Cloud API webhook."),
    # WhatsApp's largest video is 16 MB, and Evolution can put it inline as base64.
    Hook("evolution", inputs.EventOptions, 32 * MIB, "An Evolution API webhook."),
    Hook("message", inputs.MessageEvent, MIB, "A message in any other channel."),
]
READERS: dict[str, Callable[[bytes, Settings], list[Event]]] = {
    "whatsapp": whatsapp.read,
    "evolution": evolution.read,
}


def register(app: Flask, service: Service, keys: auth.Keys) -> None:
    settings = service.settings

    def receive(hook: Hook) -> Response:
        request, arrived = request_ctx.request, time.monotonic()
        query = wire.query(request)
        token = query.pop("token", None)
        caller = keys.in_headers(request) or (keys.in_url(token) if token else None)
        caller = auth.permitted(caller or _signer(hook, request, settings), (EVENTS,))

        inboxes = None
        options: inputs.EventOptions | inputs.MessageEvent
        if hook.channel == "message":
            options = given = decoding.convert(inputs.MessageEvent, query, wire.fields(request))
            found = [message.read(given, given.name(settings.phone_region))]
        elif hook.channel == "chatwoot":
            options = chosen = decoding.convert(inputs.ChatwootOptions, query)
            found = [chatwoot.read(wire.body(request, hook.largest), settings, chosen.account_id)]
            inboxes = chosen.inboxes
        else:
            options = decoding.convert(inputs.EventOptions, query)
            found = READERS[hook.channel](wire.body(request, hook.largest), settings)

        # A worker with one thread has no call to spare for waiting.
        wait = options.wait if request.environ["wsgi.multithread"] else 0
        gated = options.filter and hook.channel in service.senders
        how = Delivered(caller.role != EVENTS, wait, options.dry_run, inboxes, arrived, gated)
        decisions = events.receive(service, found, how)
        if caller.role == EVENTS:
            return wire.answer(Received())
        if options.filter:
            decisions = [decision for decision in decisions if decision.ok]
        single = len(decisions) == 1 and hook.channel != "whatsapp"
        return wire.answer(decisions[0] if single else decisions)

    for hook in HOOKS:
        app.add_url_rule(hook.path, hook.path, partial(receive, hook), methods=["POST"])

    @app.get("/v1/events/whatsapp")
    def handshake() -> Response:
        args, expected = request_ctx.request.args, settings.whatsapp_verify_token
        given = args.get("hub.verify_token", "")
        matches = expected and hmac.compare_digest(given.encode(), expected.encode())
        if args.get("hub.mode") != "subscribe" or not matches:
            raise Forbidden("`hub.verify_token` must equal HANDOFF_WHATSAPP_VERIFY_TOKEN.")
        headers = {"X-Content-Type-Options": "nosniff"}
        return Response(args.get("hub.challenge", ""), mimetype="text/plain", headers=headers)


def _signer(hook: Hook, request: Request, settings: Settings) -> Caller | None:
    """A valid signature counts as an events key."""
    headers = request.headers
    if hook.channel == "chatwoot" and (signature := headers.get("X-Chatwoot-Signature")):
        body, timestamp = wire.body(request, hook.largest), headers.get("X-Chatwoot-Timestamp", "")
        if not chatwoot.signed(
            body, timestamp, signature, settings.chatwoot_webhook_secret, time.time()
        ):
            raise Unauthorized(
                "The signature does not match HANDOFF_CHATWOOT_WEBHOOK_SECRET, "
                "or is over five minutes old."
            )
    elif hook.channel == "whatsapp" and (signature := headers.get("X-Hub-Signature-256")):
        if not whatsapp.signed(
            wire.body(request, hook.largest), signature, settings.whatsapp_app_secret
        ):
            raise Unauthorized("The signature does not match HANDOFF_WHATSAPP_APP_SECRET.")
    else:
        return None
    return Caller(hook.channel, EVENTS)
