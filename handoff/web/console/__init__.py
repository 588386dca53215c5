"""The console: its routes, and what each form does.

The browser proves its sign-in with a header, never a cookie. So another site cannot post in its
name, and it works in Chatwoot's frame, where cookies are blocked. A request without that header
gets an empty shell, whose script then fetches the page.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from flask import Blueprint, Flask, Response, request

from handoff import decoding, inputs
from handoff.errors import BadInput, Forbidden
from handoff.outputs import Decision
from handoff.service import Service
from handoff.usecases import commands, outcomes, sweep
from handoff.usecases.access import AGENT, Caller
from handoff.usecases.work import Work
from handoff.web import auth, wire
from handoff.web.console import pages, rendering, sign_in

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors "
)
STALE = "Nothing was changed: the conversation changed hands first. Look again, then decide."


class Form(NamedTuple):
    takes: type[inputs.Input]
    use_case: Callable[[Work, Caller, Any], Decision]
    done: str


FORMS = {
    "take-over": Form(inputs.Lock, commands.lock, "Taken over."),
    "extend": Form(inputs.Lock, commands.lock, "Extended."),
    "hand-back": Form(inputs.Release, commands.release, "Handed back."),
    "settle": Form(inputs.Complete, outcomes.complete, ""),
}


def register(app: Flask, service: Service, keys: auth.Keys) -> None:
    console = Blueprint("console", __name__, static_folder="static", static_url_path="/static")
    chatwoot = rendering.chatwoot_origin(service.settings)

    def signed_in() -> Caller | None:
        if token := request.headers.get(sign_in.HEADER):
            return sign_in.caller(service, keys, token)
        caller = keys.in_headers(request)
        return caller and auth.permitted(caller, (AGENT,))

    def show(build: pages.Builder) -> Response:
        caller = signed_in()
        shared = {"caller": caller, "chatwoot": chatwoot, "settings": service.settings}
        shared["base"] = "../" if request.path.endswith("/") and request.path != "/" else "./"
        if caller is None:
            return rendering.html("layout", shared)

        def read(work: Work) -> tuple[pages.Page, dict[str, Any]]:
            page = build(work, service, caller, wire.query(request))
            return page, {"now": work.now, "health": sweep.health(work)}

        try:
            page, clock = service.run(read)
        except (BadInput, Forbidden) as error:
            return rendering.html("problem", shared | {"problem": str(error)}, error.status)
        # After the transaction, so that no call waits for a template.
        return rendering.html(page.template, shared | clock | page.values)

    def submit(name: str) -> Response:
        form, caller = FORMS[name], auth.permitted(signed_in(), (AGENT,))
        given = decoding.convert(form.takes, wire.fields(request))
        if getattr(given, "epoch", 0) is None:
            raise BadInput("`epoch` is missing. A form acts only on the epoch that it showed.")
        decision = service.run(form.use_case, caller, given)
        # A lock by another person is refused but renews the lease, which is all that was asked.
        if decision.ok or (name, decision.reason) == ("extend", "held_by_other"):
            return wire.answer({"ok": True, "message": f"{form.done} {decision.message}".strip()})
        message = STALE if decision.reason == "stale_epoch" else decision.message
        return wire.answer({"ok": False, "message": message})

    for path, build in pages.PAGES.items():
        console.add_url_rule(path, build.__name__, partial(show, build))
    for name in FORMS:
        console.add_url_rule(f"/console/{name}", name, partial(submit, name), methods=["POST"])

    @console.post("/console/sign-in")
    def begin() -> Response:
        key = str(wire.fields(request).get("key", ""))
        return wire.answer({"ok": True, "token": sign_in.token(service, keys, key)})

    @console.after_request
    def protect(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = POLICY + (chatwoot or "'none'")
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "no-referrer"
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    app.register_blueprint(console)
