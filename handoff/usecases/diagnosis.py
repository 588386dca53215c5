"""The checks of `handoff doctor`. None of them writes to a customer or into a conversation."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator

from handoff import outputs, wording
from handoff.channels import probes
from handoff.channels.event import PHONE
from handoff.channels.evolution import Evolution
from handoff.channels.probes import Finding
from handoff.channels.receivers import NOTE, OPEN, WEBHOOK, Undeliverable
from handoff.rules.ownership import BOT, Happened
from handoff.service import Service
from handoff.usecases import sweep
from handoff.usecases.work import Work
from storage import conversations, listing, marks, messages, outbox
from storage.records import Alert, Entry
from storage.transaction import StorageError

RECENT = 50  # rows of each kind to look at
# People do not reply this fast, this often in a row.
MACHINE_SPEED, MACHINE_STREAK = 20, 3

NO_WEBHOOK = {
    "chatwoot": "Add the webhook in Chatwoot, and write a test message. From 4.14 Chatwoot refuses "
    "private addresses such as http://n8n:5678: give it a public URL, or set "
    "SAFE_FETCH_ALLOW_PRIVATE_NETWORK=true for its Sidekiq process.",
    "whatsapp": "Give Meta a public HTTPS URL, subscribe to messages and smb_message_echoes, and "
    "write a test message. Those for another HANDOFF_WHATSAPP_PHONE_NUMBER_ID are ignored.",
    "evolution": "Subscribe the instance's webhook to MESSAGES_UPSERT, MESSAGES_UPDATE and "
    'SEND_MESSAGE with "by events" off, and write a test message.',
}


def examine(service: Service) -> Iterator[Finding]:
    """With no store, the providers and the alerts are still tested."""
    one_per_inbox: list[str] = []
    try:
        service.run(_write)
        yield Finding("store", "ok", f"{service.store.location} takes writes.")
        yield service.run(_server)
        yield from service.run(_webhooks, list(service.senders))
        yield from service.run(_self_silencing)
        yield from service.run(_stuck_deliveries, list(service.receivers))
        one_per_inbox = service.run(_one_per_inbox)
    except StorageError as error:
        fix = "Give this command the server's settings and user, and check the store's free space."
        yield Finding("store", "problem", str(error), fix)
    yield from _providers(service, one_per_inbox)
    yield from _test_alert(service)


def _write(work: Work) -> None:
    marks.put(work.tx, "doctor", work.now)


def _server(work: Work) -> Finding:
    if sweep.health(work).ok:
        return Finding("server", "ok", "Handoff is running on this store.")
    return Finding(
        "server",
        "problem",
        "No server is running on this store, so the bot is silent and no alert goes out.",
        "Start `handoff serve` with these same settings. If it is running, see its log.",
    )


def _webhooks(work: Work, senders: list[str]) -> list[Finding]:
    settings = work.settings
    first = {channel: marks.get(work.tx, f"events:{channel}") for channel in NO_WEBHOOK}
    expected = {
        "chatwoot": settings.chatwoot_url or settings.chatwoot_webhook_secret,
        # Many read from Chatwoot and only send through these two.
        "whatsapp": settings.whatsapp_app_secret
        or settings.whatsapp_verify_token
        or ("whatsapp" in senders and not first["chatwoot"]),
        "evolution": "evolution" in senders and not first["chatwoot"],
    }
    found = []
    for channel, at in first.items():
        if at:
            message = f"The first from {channel} came {wording.span(work.now - at)} ago."
            found.append(Finding("webhooks", "ok", message))
        elif expected[channel]:
            message = f"None has ever come from {channel}, so Handoff sees no reply by a person."
            found.append(Finding("webhooks", "warning", message, NO_WEBHOOK[channel]))
    message = "None has ever come from a provider. Check, lock and release work without them."
    return found or [Finding("webhooks", "warning", message, NO_WEBHOOK["chatwoot"])]


def _self_silencing(work: Work) -> list[Finding]:
    """A bot that posts as a person leaves a pattern: it takes over moments after each customer."""
    fast: dict[str, list[bool]] = defaultdict(list)
    for entry in listing.entries(work.tx, Entry, None, Happened.TAKEN_OVER, None, RECENT):
        c = conversations.get(work.tx, entry.conversation)
        if c and entry.owner:
            heard = [m for m in messages.recent(work.tx, c, RECENT) if m.author == "customer"]
            delays = [entry.at - message.received_at for message in heard]
            fast[entry.owner].append(any(0 <= delay < MACHINE_SPEED for delay in delays))
    return [
        Finding(
            "identity",
            "warning",
            f"The last {MACHINE_STREAK} takeovers by {owner} each came within {MACHINE_SPEED} "
            "seconds of the customer's message. That may be your bot, silencing itself.",
            _own_identity(owner),
        )
        for owner, newest_first in fast.items()
        if sum(newest_first[:MACHINE_STREAK]) == MACHINE_STREAK
        and owner not in [f"chatwoot:{id}" for id in work.settings.chatwoot_bot_user_ids]
    ]


def _own_identity(owner: str) -> str:
    if owner == PHONE.owner:
        return (
            "Send through /v1/send: what a bot sends straight to Evolution can look typed on the "
            "phone. List the Business app's greetings in HANDOFF_AUTO_REPLY_TEXTS."
        )
    if owner.startswith("chatwoot:"):
        return (
            "Send through /v1/send or with an agent bot's token. If no person replies as this "
            f"user, add {owner.removeprefix('chatwoot:')} to HANDOFF_CHATWOOT_BOT_USER_IDS."
        )
    return "Report the bot's own messages with the `author` bot."


def _stuck_deliveries(work: Work, targets: list[str]) -> list[Finding]:
    alerts = listing.entries(work.tx, Alert, None, None, None, RECENT)
    stuck = {
        delivery.target: delivery.error
        for delivery in outbox.deliveries_of(work.tx, alerts)
        if delivery.state == "pending" and delivery.error and delivery.target in targets
    }
    fix = "The server tries again for as long as it takes. /v1/alerts shows each attempt."
    return [
        Finding("alerts", "warning", f"Alerts are waiting for {target}: {error}.", fix)
        for target, error in stuck.items()
    ]


def _one_per_inbox(work: Work) -> list[str]:
    newest_first = listing.conversations(work.tx, None, None, None, None, RECENT)
    return list({c.inbox_id: c.name for c in newest_first[::-1] if c.inbox_id}.values())


def _providers(service: Service, one_per_inbox: list[str]) -> Iterator[Finding]:
    if service.chatwoot:
        yield from probes.chatwoot(service.chatwoot, service.settings, one_per_inbox)
    if "whatsapp" in service.senders:
        yield probes.whatsapp(service.settings)
    if isinstance(evolution := service.senders.get("evolution"), Evolution):
        yield probes.evolution(evolution)
    if not service.senders:
        yield Finding(
            "providers",
            "warning",
            "None is configured, so /v1/send cannot send. Every other call works.",
            "Set HANDOFF_CHATWOOT_URL and HANDOFF_CHATWOOT_TOKEN, or those of another provider.",
        )


def _test_alert(service: Service) -> Iterator[Finding]:
    alert = outputs.Alert(
        id=f"al_{secrets.token_hex(12)}",
        type="test",
        conversation="doctor:test",
        at=outputs.moment(time.time()),
        mode=BOT,
        owner=None,
        epoch=0,
        expires_at=None,
        customer_waiting=False,
        contact=None,
        reason=None,
        intent_id=None,
        text="This is a test from `handoff doctor`. Alerts reach you here.",
    )
    for target, receiver in service.receivers.items():
        if target in (NOTE, OPEN):
            continue
        try:
            receiver(alert, None)
        except Undeliverable as error:
            fix = (
                "Check HANDOFF_ALERT_URL. In n8n, publish the workflow and use its production URL, "
                "which has /webhook/ and not /webhook-test/."
                if target == WEBHOOK
                else "Try that URL of HANDOFF_APPRISE_URLS with `apprise -vv -b test URL`."
            )
            yield Finding("alerts", "problem", f"A test did not reach {target}: {error}.", fix)
        else:
            yield Finding("alerts", "ok", f"A test reached {target}.")
    if service.receivers.keys() <= {OPEN}:
        yield Finding(
            "alerts",
            "warning",
            "They go only to the log and the console, so nobody is told that a customer waits.",
            "Set HANDOFF_ALERT_URL or HANDOFF_APPRISE_URLS.",
        )
    elif NOTE in service.receivers:
        yield Finding("alerts", "ok", "They become private notes in Chatwoot. None was posted now.")
