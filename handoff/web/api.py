"""The calls of the API, as one table that serves both the routes and the OpenAPI document."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from flask import Flask, Response
from flask.globals import request_ctx

from handoff import decoding, inputs, outputs
from handoff.outputs import Decision, Page
from handoff.service import Service
from handoff.usecases import commands, gate, lists, metrics, outcomes, sweep
from handoff.usecases.access import AGENT, BOT, Caller
from handoff.usecases.alerts import LOG
from handoff.web import auth, wire

Handler = Callable[[Service, Caller, Any], object]
GET, POST = ("GET",), ("POST",)


class Call(NamedTuple):
    path: str
    methods: tuple[str, ...]
    roles: tuple[str, ...]  # besides workflow
    takes: type[inputs.Input]
    gives: Any
    handler: Handler
    summary: str


def _in_one_transaction(use_case: Callable[..., object]) -> Handler:
    return lambda service, caller, given: service.run(use_case, caller, given)


_tx = _in_one_transaction
# fmt: off
CALLS = [
    Call("/v1/check", GET + POST, (BOT, AGENT), inputs.Check, Decision, _tx(commands.check),
         "May the bot reply? A yes comes with a ticket."),
    Call("/v1/lock", POST, (AGENT,), inputs.Lock, Decision, _tx(commands.lock),
         "Give the conversation to a person, or renew their lease."),
    Call("/v1/request", POST, (BOT,), inputs.Request, Decision, _tx(commands.request),
         "Stop the bot and call for a person."),
    Call("/v1/release", POST, (AGENT,), inputs.Release, Decision, _tx(commands.release),
         "Give the conversation back to the bot."),
    Call("/v1/send", POST, (BOT, AGENT), inputs.Send, Decision, gate.send,
         "Send a reply, if its sender still owns the conversation."),
    Call("/v1/claim", POST, (BOT, AGENT), inputs.Proposal, Decision, gate.claim,
         "Get the one permission to send a reply with your own node."),
    Call("/v1/complete", POST, (BOT, AGENT), inputs.Complete, Decision, _tx(outcomes.complete),
         "Say what became of a send."),
    Call("/v1/authorize", POST, (BOT, AGENT), inputs.Authorize, Decision, _tx(commands.authorize),
         "Does this actor own the conversation, and have this action granted?"),
    Call("/v1/conversations", GET, (AGENT,), inputs.ListConversations, Page[outputs.Listed],
         _tx(lists.conversations), "Conversations, newest first."),
    Call("/v1/history", GET, (AGENT,), inputs.ListEntries, Page[outputs.Entry], _tx(lists.history),
         "Who changed what and why, newest first."),
    Call("/v1/alerts", GET, (AGENT,), inputs.ListEntries, Page[outputs.Alert], _tx(lists.alerts),
         "Alerts and their deliveries, newest first."),
]
# fmt: on


def register(app: Flask, service: Service, keys: auth.Keys) -> None:
    def serve(call: Call) -> Response:
        request = request_ctx.request
        caller = auth.permitted(keys.in_headers(request), call.roles)
        given = decoding.convert(call.takes, wire.query(request), wire.fields(request))
        return wire.answer(call.handler(service, caller, given))

    for call in CALLS:
        app.add_url_rule(call.path, call.path, partial(serve, call), methods=call.methods)

    @app.get("/healthz")
    def healthz() -> Response:
        health = service.run(sweep.health)
        if health.ok:
            return wire.answer(health)
        return wire.failure(503, "sweep_stalled", "Deadlines are not being swept. See the log.")

    @app.get("/metrics")
    def prometheus() -> Response:
        auth.permitted(keys.in_headers(request_ctx.request), (AGENT,))
        text = service.run(metrics.exposition, [LOG, *service.receivers])
        return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")
