"""Loopback stand-ins for the providers, on real sockets, that record what they receive."""

import json
import re
import socket
import struct
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support import webhooks

REFUSED_FAULTS = {"hang", "reset", "redirect", "rate_limit", "500"}
ACCEPTED_FAULTS = {"drop", "dribble_headers", "dribble_body"}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)


@dataclass
class Delivery:
    """An accepted message. `to` is `3:42` in Chatwoot, elsewhere the address as it was sent."""

    to: str | None
    text: str | None
    id: int | str | None
    request: Request
    at: float = field(default_factory=time.time)

    @property
    def body(self):
        return self.request.json


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Tests kill the caller mid-request on purpose.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        stand_in, url = self.server.stand_in, urlsplit(self.path)
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, raw)
        stand_in.requests.append(request)
        fault = stand_in.next_fault(request)
        self.close_connection |= fault is not None
        match fault:
            case "hang":
                stand_in.closed.wait()
            case "reset":
                self.connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.connection.close()
            case "redirect":
                self.answer(307, {}, f"Location: {stand_in.url}/redirected\r\n")
            case "rate_limit":
                self.answer(*stand_in.RATE_LIMIT)
            case "500":
                self.answer(500, b"Internal Server Error")
            case (status, body):
                self.answer(status, body)
            case "drop":
                stand_in.answer(request)
            case _:
                self.answer(*stand_in.answer(request), dribble=fault)

    do_GET = do_POST

    def answer(self, status, body, extra="", dribble=None):
        kind = "text/plain" if isinstance(body, bytes) else "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        if self.close_connection:
            extra += "Connection: close\r\n"
        if dribble:
            body += b" " * 1000
            extra += f"X-Padding: {'.' * 1000}\r\n"
        head = (
            f"HTTP/1.1 {status} Status\r\nContent-Type: {kind}\r\n"
            f"Content-Length: {len(body)}\r\n{extra}\r\n"
        ).encode()
        whole = head + body
        at_once = {"dribble_headers": 0, "dribble_body": len(head)}.get(dribble, len(whole))
        self.wfile.write(whole[:at_once])
        for byte in whole[at_once:]:
            if self.server.stand_in.closed.wait(0.1):
                return
            self.wfile.write(bytes([byte]))


class StandIn:
    """`requests` holds everything received, `deliveries` what would have reached its reader.

    Set `on_delivery` to a function of the delivery: it runs after the message is recorded and
    before the answer is written, which is the place to pause, kill or echo.
    """

    RATE_LIMIT = (429, b"Retry later")

    def __init__(self, port=0):
        self.requests = []
        self.deliveries = []
        self.on_delivery = lambda delivery: None
        self.closed = threading.Event()
        self._faults = defaultdict(deque)
        self._listener = _Listener(("127.0.0.1", port), _Handler)
        self._listener.stand_in = self
        self.port = self._listener.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._listener.shutdown()
        self._listener.server_close()

    @property
    def texts(self):
        return [delivery.text for delivery in self.deliveries]

    def fail(self, fault, times=1, on="send"):
        """Script the next requests of one kind; only Chatwoot has kinds other than `send`.

        Nothing is delivered on `hang`, `reset`, `redirect`, `rate_limit`, `500` or a
        `(status, body)` pair. The message is delivered on `drop` (no answer), `dribble_headers`
        and `dribble_body` (ten bytes a second for minutes).
        """
        assert isinstance(fault, tuple) or fault in REFUSED_FAULTS | ACCEPTED_FAULTS
        self._faults[on].extend([fault] * times)

    def recover(self):
        self._faults.clear()

    def next_fault(self, request):
        with suppress(IndexError):
            return self._faults[self.kind(request)].popleft()

    def kind(self, request):
        return "send"

    def deliver(self, to, text, id, request):
        delivery = Delivery(to, text, id, request)
        self.deliveries.append(delivery)
        self.on_delivery(delivery)


class AlertReceiver(StandIn):
    @property
    def settings(self):
        return {"ALERT_URL": f"{self.url}/alerts"}

    @property
    def alerts(self):
        return [delivery.body for delivery in self.deliveries]

    def answer(self, request):
        alert = request.json
        self.deliver(alert.get("conversation"), alert.get("text"), alert.get("id"), request)
        return 200, {}


class WhatsApp(StandIn):
    TOKEN = "whatsapp-test-token"
    RATE_LIMIT = (400, {"error": {"message": "(#130429) Rate limit hit", "code": 130429}})

    @property
    def settings(self):
        return {
            "WHATSAPP_URL": f"{self.url}/v25.0",
            "WHATSAPP_TOKEN": self.TOKEN,
            "WHATSAPP_PHONE_NUMBER_ID": webhooks.PHONE_NUMBER_ID,
        }

    @staticmethod
    def error(code, status=400):
        """A Graph API refusal, to pass to `fail`."""
        error = {"message": f"(#{code}) Refused", "type": "OAuthException", "code": code}
        return status, {"error": error | {"fbtrace_id": "TRACE1"}}

    def answer(self, request):
        number = f"/v25.0/{webhooks.PHONE_NUMBER_ID}"
        if request.headers["Authorization"] != f"Bearer {self.TOKEN}":
            return self.error(190, 401)
        if (request.method, request.path) == ("GET", number):
            phone = webhooks.BUSINESS_PHONE
            return 200, {"id": webhooks.PHONE_NUMBER_ID, "display_phone_number": phone}
        if (request.method, request.path) != ("POST", f"{number}/messages"):
            return self.error(100)
        body, id = request.json, f"wamid.OUT{webhooks.fresh_id()}"
        to, text = body.get("to") or body.get("recipient"), body.get("text", {}).get("body")
        if not to or body.get("messaging_product") != "whatsapp" or len(text or "") > 4096:
            return self.error(100)
        self.deliver(to, text, id, request)
        known_as = {"wa_id": webhooks.digits(to)} if body.get("to") else {"user_id": to}
        contacts = [{"input": to, **known_as}]
        return 200, {
            "messaging_product": "whatsapp",
            "contacts": contacts,
            "messages": [{"id": id}],
        }


class Evolution(StandIn):
    @property
    def settings(self):
        return {
            "EVOLUTION_URL": self.url,
            "EVOLUTION_KEY": webhooks.EVOLUTION_KEY,
            "EVOLUTION_INSTANCE": webhooks.INSTANCE,
        }

    @staticmethod
    def error(status, *message):
        """A refusal, to pass to `fail`: `error(400, {"exists": False})` is an unknown number."""
        return status, {"status": status, "error": "Refused", "response": {"message": message}}

    @staticmethod
    def echo(delivery, **options):
        return webhooks.evolution_send(delivery.text, id=delivery.id, phone=delivery.to, **options)

    def answer(self, request):
        if request.headers["apikey"] != webhooks.EVOLUTION_KEY:
            return self.error(401, "Unauthorized")
        if request.path == f"/instance/connectionState/{webhooks.INSTANCE}":
            return 200, {"instance": {"instanceName": webhooks.INSTANCE, "state": "open"}}
        if not re.fullmatch(rf"/message/send\w+/{webhooks.INSTANCE}", request.path):
            return self.error(404, "Not Found")
        body = request.json
        text = body.get("text") or body.get("caption")
        sent = webhooks.evolution_send(text, phone=body["number"])["data"]
        self.deliver(body["number"], text, sent["key"]["id"], request)
        return 201, sent


def liquid(text):
    """As Chatwoot renders outgoing text: tags vanish, except in raw blocks and code spans."""
    text = re.sub(r"`(.*?)`", r"{% raw %}`\1`{% endraw %}", text, flags=re.S)

    def render(match):
        raw, expression = match.groups()
        if expression is None:
            return raw or ""
        literal = re.fullmatch(r"""(['"])(.*)\1""", expression.strip(), re.S)
        known = {"contact.email": "marta@example.com", "contact.name": "Marta Reyes"}
        return literal[2] if literal else known.get(expression.strip(), "")

    tags = r"{%\s*raw\s*%}(.*?){%\s*endraw\s*%}|{{(.*?)}}|{%.*?%}"
    return re.sub(tags, render, text, flags=re.S)


class Chatwoot(StandIn):
    """Private notes go to `notes` and `on_note`, not to `deliveries`.

    Faults can be set `on` `send`, `note`, `read`, `status` or `profile`. `bot_token` configures
    Handoff with an agent bot's token, and `old_release` drops `content_attributes`.
    """

    USER_TOKEN = "chatwoot-user-token"
    BOT_TOKEN = "chatwoot-bot-token"
    USER_ID = 8
    BOT_ID = 2
    PATH = re.compile(r"/api/v1/accounts/(\d+)/conversations/(\d+)/(messages|toggle_status)")

    def __init__(self, port=0, bot_token=False, old_release=False):
        super().__init__(port)
        self.token = self.BOT_TOKEN if bot_token else self.USER_TOKEN
        self.old_release = old_release
        self.messages = defaultdict(list)
        self.statuses = {}
        self.notes = []
        self.on_note = lambda note: None

    @property
    def settings(self):
        return {"CHATWOOT_URL": self.url, "CHATWOOT_TOKEN": self.token}

    def add(self, webhook):
        """List a message without sending its webhook: `add(agent_reply())`. Returns the webhook."""
        conversation = webhook["conversation"]["id"]
        keys = ("id", "content", "content_type", "content_attributes", "private", "source_id")
        message = {key: webhook[key] for key in keys} | {
            "inbox_id": webhook["inbox"]["id"],
            "conversation_id": conversation,
            "message_type": webhooks.MESSAGE_TYPES.index(webhook["message_type"]),
            "status": "sent",
            "created_at": webhook["conversation"]["timestamp"],
        }
        if webhook["sender"]:
            message["sender"] = {"type": "contact"} | webhook["sender"]
        self.messages[f"{webhook['account']['id']}:{conversation}"].append(message)
        return webhook

    def echo(self, delivery, **options):
        """The `message_created` webhook for a delivery or a note."""
        (message,) = (m for m in self.messages[delivery.to] if m["id"] == delivery.id)
        account, conversation = map(int, delivery.to.split(":"))
        same = {key: message[key] for key in ("id", "sender", "content_attributes")}
        same |= {"account": account, "conversation": conversation, "at": delivery.at}
        build = webhooks.note if message["private"] else webhooks.bot_reply
        return build(delivery.text, **same | options)

    def kind(self, request):
        if request.path.endswith("/messages"):
            if request.method == "GET":
                return "read"
            return "note" if request.json.get("private") else "send"
        return {"toggle_status": "status", "profile": "profile"}.get(request.path.split("/")[-1])

    def answer(self, request):
        # The underscore spelling is not read: nginx drops it by default.
        token, kind = request.headers["Api-Access-Token"], self.kind(request)
        if token is None:
            return 401, {"errors": ["You need to sign in or sign up before continuing."]}
        if token not in (self.USER_TOKEN, self.BOT_TOKEN):
            return 401, {"error": "Invalid Access Token"}
        if token == self.BOT_TOKEN and kind in ("read", "profile"):
            return 401, {"error": "Access to this endpoint is not authorized for bots"}
        if request.path == "/api/v1/profile":
            accounts = [{"id": 3, "name": "Harbour Bikes", "role": "administrator"}]
            user = {"id": self.USER_ID, "name": "Leo Park", "email": "leo@example.com"}
            return 200, user | {
                "role": "administrator",
                "accounts": accounts,
                "access_token": token,
            }
        if not (path := self.PATH.fullmatch(request.path)):
            return 404, {"error": "Resource could not be found"}
        action = {"read": self._list, "status": self._toggle}.get(kind, self._create)
        return 200, action(int(path[1]), int(path[2]), request)

    def _list(self, account, conversation, request):
        after, before = int(request.query.get("after", 0)), int(request.query.get("before", 0))
        found = sorted(self.messages[f"{account}:{conversation}"], key=lambda m: m["created_at"])
        if "filter_internal_messages" in request.query:
            found = [m for m in found if not m["private"] and m["message_type"] != 2]
        if after and before:
            found = [m for m in found if after <= m["id"] < before][:1000]
        elif after:
            found = [m for m in found if m["id"] > after][:100]
        else:
            found = [m for m in found if not before or m["id"] < before][-20:]
        return {"meta": {}, "payload": found}

    def _toggle(self, account, conversation, request):
        name = f"{account}:{conversation}"
        flipped = "resolved" if self.statuses.get(name) == "open" else "open"
        self.statuses[name] = status = request.json.get("status", flipped)
        result = {"success": True, "conversation_id": conversation, "current_status": status}
        return {"meta": {}, "payload": result | {"snoozed_until": None}}

    def _create(self, account, conversation, request):
        body, name = request.json, f"{account}:{conversation}"
        sender = {"id": self.USER_ID, "name": "Leo Park", "type": "user"}
        posing = (body.get("sender_type"), body.get("sender_id")) == ("AgentBot", self.BOT_ID)
        if posing or request.headers["Api-Access-Token"] == self.BOT_TOKEN:
            sender = {"id": self.BOT_ID, "name": "Shop Assistant", "type": "agent_bot"}
        message = {
            "id": webhooks.fresh_id(),
            "content": body.get("content") and liquid(body["content"]),
            "inbox_id": 7,
            "conversation_id": conversation,
            "message_type": 1,
            "content_type": body.get("content_type", "text"),
            "status": "sent",
            "content_attributes": {} if self.old_release else body.get("content_attributes", {}),
            "created_at": int(time.time()),
            "private": bool(body.get("private")),
            "source_id": body.get("source_id"),
            "sender": sender,
        }
        self.messages[name].append(message)
        if message["private"]:
            note = Delivery(name, message["content"], message["id"], request)
            self.notes.append(note)
            self.on_note(note)
        else:
            self.deliver(name, message["content"], message["id"], request)
        return message


class Model(StandIn):
    """An OpenAI-style chat model. Its deliveries are prompts, and it quotes each in its reply.

    Offered a tool, it calls it when the prompt has the word "person".
    """

    def answer(self, request):
        body = request.json
        prompt = [m["content"] for m in body["messages"] if m["role"] == "user"][-1]
        self.deliver(None, prompt, None, request)
        message = {"role": "assistant", "content": f"Reply to: {prompt}"}
        if body["messages"][-1]["role"] == "tool":
            message["content"] = "A colleague will reply here."
        elif body.get("tools") and "person" in prompt:
            name = body["tools"][0]["function"]["name"]
            function = {"name": name, "arguments": json.dumps({"reason": "Wants a person"})}
            call = {"id": "call_1", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        ending = "tool_calls" if "tool_calls" in message else "stop"
        return 200, {
            "id": f"chatcmpl-{webhooks.fresh_id()}",
            "object": "chat.completion",
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
