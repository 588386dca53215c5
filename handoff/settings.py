"""Environment variables, checked at start. A field `ttl` is the variable `HANDOFF_TTL`."""

import difflib
import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from handoff.errors import BadSetting, quoted

PREFIX = "HANDOFF_"
FOREVER = -1
LONGEST_TTL = 366 * 86400

OnExpiry = Literal["resume", "hold"]
Ttl = Annotated[
    int,
    Meta(
        ge=FOREVER,
        le=LONGEST_TTL,
        description=f"whole seconds from 1 to {LONGEST_TTL}, or -1 to never expire",
    ),
]
Url = Annotated[
    str,
    Meta(pattern=r"^https?://[!-~]+\Z", description="a URL that starts with http:// or https://"),
]
Secret = Annotated[str, Meta(pattern=r"^[!-~]+\Z", description="printable ASCII with no spaces")]
Id = Annotated[int, Meta(ge=1, description="a number")]


def _number(least: int, most: int, unit: str) -> Meta:
    return Meta(ge=least, le=most, description=f"{unit} from {least} to {most}")


class Settings(Struct, frozen=True, kw_only=True):
    bind: Annotated[
        str, Meta(pattern=r"^\S+:\d{1,5}\Z", description="host:port, such as 0.0.0.0:8080")
    ] = "127.0.0.1:8080"
    workers: Annotated[int, _number(1, 64, "a number")] = 1
    data_dir: str
    # With a stray @ or /, part of the password would be taken for the host, and be logged.
    database_url: Annotated[
        str,
        Meta(
            pattern=r"^postgres(ql)?://([^@/\s]*@)?[^@\s]*\Z",
            description="postgresql://user:password@host/database, with any @ in the password "
            "written as %40 and any / as %2F",
        ),
    ] = ""
    api_key: Annotated[
        str, Meta(pattern=r"^([!-~]{8,})?\Z", description="8 or more ASCII characters, no spaces")
    ] = ""

    ttl: Ttl = 1800
    request_ttl: Ttl = FOREVER
    on_expiry: Annotated[OnExpiry, Meta(description="resume or hold")] = "resume"
    phone_region: str = ""
    send_timeout: Annotated[float, Meta(ge=0.1, le=120, description="seconds from 0.1 to 120")] = 15
    max_message_age: Annotated[int, _number(1, 10 * LONGEST_TTL, "whole seconds")] = 3600
    max_replies: Annotated[int, _number(1, 10**9, "a number")] = 60
    retention_days: Annotated[int, _number(1, 36500, "whole days")] = 30
    auto_reply_texts: tuple[str, ...] = ()

    alert_before: Annotated[int, _number(0, LONGEST_TTL, "whole seconds")] = 300
    alert_url: Url = ""
    alert_secret: str = ""
    apprise_urls: tuple[str, ...] = ()

    chatwoot_url: Url = ""
    chatwoot_public_url: Url = ""
    chatwoot_token: Secret = ""
    chatwoot_agent_bot_id: Id = 0
    chatwoot_webhook_secret: tuple[str, ...] = ()
    chatwoot_notes: Annotated[bool, Meta(description="true or false")] = True
    chatwoot_bot_user_ids: Annotated[tuple[Id, ...], Meta(description="ids, such as 8,12")] = ()
    chatwoot_hold_labels: tuple[str, ...] = ()
    chatwoot_release_on: Annotated[
        tuple[Literal["resolved", "pending"], ...], Meta(description="resolved, pending or both")
    ] = ("resolved",)

    whatsapp_url: Url = "https://graph.facebook.com/v25.0"
    whatsapp_token: Secret = ""
    whatsapp_phone_number_id: Annotated[
        str,
        Meta(pattern=r"^[0-9]+\Z", description="the number's id in Meta's dashboard, in digits"),
    ] = ""
    whatsapp_app_secret: str = ""
    whatsapp_verify_token: str = ""

    evolution_url: Url = ""
    evolution_key: Secret = ""
    evolution_instance: str = ""

    @property
    def database(self) -> Path:
        return Path(self.data_dir, "handoff.db")

    @property
    def key_file(self) -> Path:
        return Path(self.data_dir, "api_key")

    @property
    def send_lease(self) -> float:
        return 2 * self.send_timeout


NEEDS = [
    ("chatwoot_token", "chatwoot_url"),
    ("whatsapp_token", "whatsapp_phone_number_id"),
    ("evolution_key", "evolution_url"),
    ("evolution_url", "evolution_key"),
    ("evolution_url", "evolution_instance"),
    ("alert_secret", "alert_url"),
]
# Texts hold commas, and so do Apprise's URLs.
SEPARATORS = {"auto_reply_texts": r"\|", "apprise_urls": r"\s+|,(?=\s*\w+://)"}
SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def variable(field: str) -> str:
    return PREFIX + field.upper()


def load(environ: Mapping[str, str] = os.environ) -> Settings:
    home = environ.get("XDG_DATA_HOME") or "~/.local/share"
    values: dict[str, Any] = {"data_dir": f"{home}/handoff"}
    fields = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    for name, text in environ.items():
        if not name.startswith(PREFIX):
            continue
        field = name.removeprefix(PREFIX).lower()
        # `docker run --env-file` passes quotes on as they were typed.
        text = re.sub(r"""^(["'])(.*)\1\Z""", r"\2", text.strip(), flags=re.S).strip()
        if field not in fields:
            # Only near misses: Kubernetes, for one, sets HANDOFF_PORT by itself.
            for meant in difflib.get_close_matches(field, fields, 1, 0.8):
                raise BadSetting(f"{name} is not a setting. Did you mean {variable(meant)}?")
        elif text:
            values[field] = _convert(field, text, fields[field])
    values["data_dir"] = os.path.abspath(os.path.expanduser(values["data_dir"]))
    settings = Settings(**values)
    _check(settings)
    return settings


def _convert(field: str, text: str, kind: Any) -> Any:
    base = kind.__origin__ if get_origin(kind) is Annotated else kind
    value: Any = text
    if field in ("on_expiry", "chatwoot_release_on", "chatwoot_hold_labels", "chatwoot_notes"):
        value = text.lower()
    if get_origin(base) is tuple:
        value = [item.strip() for item in re.split(SEPARATORS.get(field, r"[,;\s]"), value)]
        value = [item for item in value if item]
    elif base is bool:
        value = SWITCHES.get(value, value)
    elif field == "phone_region":
        value = text.upper()
    elif field.endswith("_url") and field not in ("alert_url", "database_url"):
        value = text.rstrip("/")
    try:
        value = msgspec.convert(value, kind, strict=False)
        if (kind is Ttl and value == 0) or (kind is Url and not _is_url(value)):
            raise ValueError
        if field == "bind" and int(value.rpartition(":")[2]) > 65535:
            raise ValueError
    except ValueError:
        shown = "" if re.search("key|token|secret|url", field) else f", not {quoted(text)}"
        wanted = kind.__metadata__[-1].description
        raise BadSetting(f"{variable(field)} must be {wanted}{shown}.") from None
    return value


def _is_url(text: str) -> bool:
    parts = urlsplit(text)
    return bool(parts.hostname) and parts.port != 0


def _check(settings: Settings) -> None:
    for given, needed in NEEDS:
        if getattr(settings, given) and not getattr(settings, needed):
            raise BadSetting(f"{variable(given)} is set, so {variable(needed)} is needed too.")
    if settings.database_url and not importlib.util.find_spec("psycopg_pool"):
        raise BadSetting(f"{variable('database_url')} needs `pip install 'handoff[postgres]'`.")
    if settings.phone_region:
        from phonenumbers import SUPPORTED_REGIONS

        if settings.phone_region not in SUPPORTED_REGIONS:
            raise BadSetting(
                f"{variable('phone_region')} must be a two-letter country code such as BR or MX, "
                f"not {quoted(settings.phone_region)}."
            )
