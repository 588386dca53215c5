"""Where alerts go."""

import hashlib
import importlib
import logging
import re
import time
from collections.abc import Callable
from functools import partial

import msgspec

from handoff.channels import chatwoot, http
from handoff.channels.chatwoot_api import Chatwoot
from handoff.errors import BadSetting
from handoff.outputs import Alert
from handoff.settings import Settings

WEBHOOK, NOTE, OPEN = "webhook", "chatwoot_note", "chatwoot_open"
TIMEOUT = 5
APPRISE_TIMEOUT = 3 * TIMEOUT  # email takes several round trips; less than a delivery is reserved

Receiver = Callable[[Alert, str | None], None]  # the second is a Chatwoot conversation


class Undeliverable(Exception):
    def __init__(self, why: str, permanent: bool = False) -> None:
        super().__init__(why)
        self.permanent = permanent


def configured(settings: Settings, api: Chatwoot | None) -> dict[str, Receiver]:
    found: dict[str, Receiver] = {}
    if settings.alert_url:
        found[WEBHOOK] = partial(_webhook, settings)
    if api:
        found[OPEN] = lambda _, name: _post(api.open(name or ""), gone=404)
        if settings.chatwoot_notes:
            found[NOTE] = lambda alert, name: _post(
                api.note(name or "", alert.text, alert.id), gone=404
            )
    for url in settings.apprise_urls:
        # Named without the URL itself, which holds a secret.
        target = f"{url.partition(':')[0]}:{hashlib.sha256(url.encode()).hexdigest()[:6]}"
        found[target] = _apprise(url)
    return found


def _post(call: http.Call, gone: int | None = None) -> None:
    try:
        status = http.make(call, time.monotonic() + TIMEOUT).status
    except http.NoAnswer as error:
        raise Undeliverable(str(error)) from None
    if not 200 <= status < 300:
        raise Undeliverable(f"it answered {status}", permanent=status == gone)


def _webhook(settings: Settings, alert: Alert, _: str | None) -> None:
    body = msgspec.json.encode(alert)
    headers = {}
    if settings.alert_secret:
        now = str(int(time.time()))
        signature = chatwoot.sign(settings.alert_secret, now, body)
        headers = {"X-Handoff-Timestamp": now, "X-Handoff-Signature": signature}
    _post(http.Call(settings.alert_url, headers, body))


def _apprise(url: str) -> Receiver:
    try:
        apprise = importlib.import_module("apprise")
    except ImportError:
        raise BadSetting("HANDOFF_APPRISE_URLS needs Apprise. Run `pip install apprise`.") from None
    logging.getLogger("apprise").disabled = True  # it logs URLs and bodies
    service = apprise.Apprise(asset=apprise.AppriseAsset(http_redirects=False))
    scheme = re.match(r"\w{1,20}://", url)  # the only part that may be shown
    if not (scheme and service.add(url)):
        which = f"a {scheme[0]} URL" if scheme else "an entry"
        raise BadSetting(
            f"HANDOFF_APPRISE_URLS has {which} that Apprise cannot use. "
            "Check its form in Apprise's list of services, and write any space as %20."
        )

    def notify(alert: Alert, _: str | None) -> None:
        title = "Handoff: " + alert.type.replace("_", " ")
        # Apprise escapes markup for each service, but a customer named @everyone would still ping.
        body = re.sub(r"(?<![^\W_])@", "@\u200b", alert.text)
        if not service.notify(title=title, body=body, body_format="text", timeout=APPRISE_TIMEOUT):
            raise Undeliverable("Apprise could not deliver it")

    return notify
