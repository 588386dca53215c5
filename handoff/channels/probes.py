"""Tests each provider's settings with calls that only read.

A provider's own words are never passed on: Meta's, for one, can quote the token.
"""

import time
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from handoff.channels import http
from handoff.channels.chatwoot_api import READ_TIMEOUT, Chatwoot
from handoff.channels.evolution import Evolution
from handoff.errors import ChatwootUnavailable
from handoff.settings import Settings

OWN_USER = "the token of a Chatwoot user that only the bot uses"


class Finding(Struct):
    check: str
    status: Literal["ok", "warning", "problem"]
    message: str
    fix: str | None = None


def _get(call: http.Call) -> http.Answer:
    return http.make(call, time.monotonic() + READ_TIMEOUT)


def _unreachable(check: str, error: http.NoAnswer) -> Finding:
    return Finding(
        check,
        "problem",
        f"It cannot be reached: {error}.",
        f"Check the host, port and certificate of HANDOFF_{check.upper()}_URL. "
        "Inside a container, localhost is Handoff itself.",
    )


def _unexpected(check: str, status: int, url_is: str) -> Finding:
    url = f"HANDOFF_{check.upper()}_URL"
    if 300 <= status < 400:
        fix = f"Handoff follows no redirects. Set {url} to the final address, often https://."
    elif status == 429 or status >= 500:
        fix = "It is down or overloaded. See its own log or status page, then try again."
    else:
        fix = f"{url} must be {url_is}."
    return Finding(check, "problem", f"It answered {status}, and not as its API does.", fix)


def chatwoot(api: Chatwoot, settings: Settings, conversations: list[str]) -> Iterator[Finding]:
    """`conversations` are those to try reading: one for each inbox."""
    try:
        answer = api.profile()
    except http.NoAnswer as error:
        yield _unreachable("chatwoot", error)
        return
    profile = answer.json()
    if answer.status == 200 and isinstance(profile.get("id"), int):
        yield Finding("chatwoot", "ok", f"The token is that of {_user(profile)}.")
        yield from _identity(profile, settings)
        yield from _reads(api, profile, conversations)
    elif not api.may_read:
        yield Finding(
            "chatwoot",
            "warning",
            "The token is an agent bot's. It can send, but may not read messages, so an agent's "
            "reply whose webhook is lost will not stop the bot.",
            f"Set HANDOFF_CHATWOOT_TOKEN to {OWN_USER}, and HANDOFF_CHATWOOT_AGENT_BOT_ID to the "
            "bot's id so that replies still come from the bot.",
        )
    elif answer.status == 401 and "errors" in profile:
        yield Finding(
            "chatwoot",
            "problem",
            "The token never reached Chatwoot: something on the way strips its header.",
            "Let the proxy in front of Chatwoot pass the header Api-Access-Token, or set "
            "HANDOFF_CHATWOOT_URL to Chatwoot's internal address.",
        )
    elif answer.status == 401 and "error" in profile:
        yield Finding(
            "chatwoot",
            "problem",
            "Chatwoot refuses the token.",
            "Copy HANDOFF_CHATWOOT_TOKEN again, from Access Token in the user's Profile Settings.",
        )
    else:
        yield _unexpected("chatwoot", answer.status, "Chatwoot's address, with no /app or /api")


def _user(profile: dict[str, Any]) -> str:
    return f"{profile.get('name')} (user {profile['id']})"


def _identity(profile: dict[str, Any], settings: Settings) -> Iterator[Finding]:
    if profile["id"] not in settings.chatwoot_bot_user_ids and not settings.chatwoot_agent_bot_id:
        yield Finding(
            "chatwoot",
            "warning",
            f"{_user(profile)} counts as a person. Handoff knows its own sends, but a node that "
            "posts with this token looks like an agent, and the bot then silences itself.",
            f"If no person replies as this user, add {profile['id']} to "
            f"HANDOFF_CHATWOOT_BOT_USER_IDS. Otherwise use {OWN_USER}.",
        )
    if profile.get("role") == "agent":
        yield Finding(
            "chatwoot",
            "warning",
            "This user has the role agent, so Chatwoot assigns it every conversation that Handoff "
            "opens for a person.",
            "Make it an administrator, or tell the team to look among its conversations.",
        )


def _reads(api: Chatwoot, profile: dict[str, Any], conversations: list[str]) -> Iterator[Finding]:
    for name in conversations:
        try:
            api.latest_messages(name, may_be_gone=True)
        except ChatwootUnavailable:
            yield Finding(
                "chatwoot",
                "problem",
                f"The messages of {name} cannot be read, so the bot cannot send in its inbox.",
                f"Add {_user(profile)} to that account and inbox, and check that the account "
                "has API access.",
            )
        else:
            yield Finding("chatwoot", "ok", f"It can read the messages of {name}.")


def whatsapp(settings: Settings) -> Finding:
    url = f"{settings.whatsapp_url}/{settings.whatsapp_phone_number_id}"
    try:
        answer = _get(http.Call(url, {"Authorization": f"Bearer {settings.whatsapp_token}"}))
    except http.NoAnswer as error:
        return _unreachable("whatsapp", error)
    body = answer.json()
    if answer.status == 200 and (number := body.get("display_phone_number")):
        return Finding("whatsapp", "ok", f"The token works for the number {number}.")
    code = body["error"].get("code") if isinstance(body.get("error"), dict) else None
    if code == 190:
        return Finding(
            "whatsapp",
            "problem",
            "Meta refuses the token: it is wrong or has expired.",
            "Set HANDOFF_WHATSAPP_TOKEN to a system user's token. The dashboard's is temporary.",
        )
    if code in (0, 3, 10, 100, *range(200, 300)) or (answer.status == 200 and "id" in body):
        return Finding(
            "whatsapp",
            "problem",
            "Meta shows this token no phone number with that id.",
            "HANDOFF_WHATSAPP_PHONE_NUMBER_ID must be the Phone number ID, not the number or the "
            "account's id, and the token needs the permission whatsapp_business_messaging.",
        )
    return _unexpected("whatsapp", answer.status, "the Graph API's address, with its version")


def evolution(api: Evolution) -> Finding:
    try:
        answer = _get(api.connection_state())
    except http.NoAnswer as error:
        return _unreachable("evolution", error)
    body = answer.json()
    if answer.status == 200 and isinstance(instance := body.get("instance"), dict):
        if instance.get("state") == "open":
            return Finding("evolution", "ok", "The instance is connected to WhatsApp.")
        message = "The instance is not connected to WhatsApp."
        fix = "Scan its QR code again, in Evolution's manager."
    elif answer.status in (401, 403):
        message = "Evolution refuses the key."
        fix = "Set HANDOFF_EVOLUTION_KEY to the instance's token, or to the global key."
    elif answer.status == 404:
        message = "Evolution has no such instance."
        fix = (
            "HANDOFF_EVOLUTION_INSTANCE must be its name, not its id, and HANDOFF_EVOLUTION_URL "
            "must have no /manager."
        )
    elif "LICENSE_REQUIRED" in str(body):
        message, fix = "Evolution is not activated.", "Activate its licence."
    else:
        return _unexpected("evolution", answer.status, "Evolution's address, with no /manager")
    return Finding("evolution", "problem", message, fix)
