"""Bots and agents who race for a few customers, and write down what they were told."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import requests

from tests.support import providers, webhooks

PHONES = [f"+1202555010{number}" for number in range(8)]
CHATS = [f"3:{number}" for number in range(1, len(PHONES) + 1)]
OTHER_NAME = dict(zip(PHONES + CHATS, CHATS + PHONES, strict=True))
BOTS, AGENTS = 6, 3
FAULTS = ["reset", "500", "rate_limit", "drop", "redirect"] * 3 + ["hang", "dribble_body"]


@dataclass
class Call:
    """`answer` is None if the call was not acknowledged."""

    path: str
    body: dict
    began: float
    ended: float
    answer: dict | None


@dataclass
class Job:
    """One message. Its text is unique, which ties the provider's receipts to the history."""

    name: str
    epoch: int
    seen_at: float  # when its sender was told that epoch
    by_bot: bool
    asks: bool = False
    began: float | None = None


class Faulty:
    """Mixed into a stand-in: it takes its time, and gets one send in five wrong."""

    faults, random = FAULTS, random.Random(0)

    def __init__(self):
        super().__init__()
        self.submissions = []  # (request, fault)

    def next_fault(self, request):
        if self.kind(request) != "send":
            return None
        fault = self.random.choice(self.faults) if self.random.random() < 0.2 else None
        self.submissions.append((request, fault))
        time.sleep(self.random.random() * 0.1)
        return fault


class Chatwoot(Faulty, providers.Chatwoot):
    pass


class WhatsApp(Faulty, providers.WhatsApp):
    pass


class AlertReceiver(Faulty, providers.AlertReceiver):
    faults = ("reset", "500", "drop")


class Crowd:
    def __init__(self, servers, chatwoot, whatsapp):
        self.servers, self.chatwoot, self.whatsapp = servers, chatwoot, whatsapp
        self.calls, self.jobs = [], {}
        self.acknowledged = 0
        self._numbers, self._done = itertools.count(), threading.Event()

    @contextmanager
    def racing(self):
        for phone in PHONES:
            self.servers[0].post("/v1/events/chatwoot", self._webhook(webhooks.typing, phone))
        parts = [self._bot] * BOTS + [self._agent] * AGENTS
        with ThreadPoolExecutor(len(parts)) as pool:
            players = [pool.submit(self._play, part, seed) for seed, part in enumerate(parts)]
            try:
                yield
            finally:
                self._done.set()
        for player in players:
            player.result()

    def _play(self, part, seed):
        dice = random.Random(seed)
        while not self._done.wait(dice.random() * 0.1):
            part(dice, dice.choice(list(OTHER_NAME)))

    def _post(self, path, body=None, **fields):
        body, began, answer = body or fields, time.monotonic(), None
        with suppress(requests.RequestException):
            response = random.choice(self.servers).call("POST", f"/v1/{path}", json=body)
            assert response.status_code in (200, 503), response.text
            if response.ok:
                answer = response.json()
                answer = answer[0] if isinstance(answer, list) else answer
                self.acknowledged += 1
        self.calls.append(Call(path, body, began, time.monotonic(), answer))
        return answer

    def _insist(self, path, body=None, **fields):
        """As n8n's Retry On Fail does."""
        while not (answer := self._post(path, body, **fields)) and not self._done.wait(0.2):
            pass
        return answer or {"ok": False}

    def _unique(self):
        return f"number {next(self._numbers)}."

    @staticmethod
    def _webhook(build, name, **options):
        chat, phone = sorted([name, OTHER_NAME[name]], reverse=True)
        return build(conversation=int(chat.split(":")[1]), phone=phone, **options)

    def _bot(self, dice, name):
        if dice.random() < 0.3:
            decision = self._insist("check", conversation=name)
        elif name in PHONES:
            decision = self._insist("events/whatsapp", webhooks.whatsapp_message(phone=name))
        else:
            body = self._webhook(webhooks.customer_message, name)
            decision = self._insist("events/chatwoot", body)
        if not decision["ok"]:
            return
        job = Job(name, decision["epoch"], time.monotonic(), True, asks=dice.random() < 0.05)
        fields = {"ticket": decision["ticket"], "request_human": job.asks}
        if dice.random() < 0.4:  # a follow-up, which only the epoch can stop
            fields = self._spelled_out(job) | {"request_human": job.asks}
        self._done.wait(dice.choice([0, 0.02, 0.1, 0.7]))  # the model writes
        self._propose(dice, job, fields)

    def _spelled_out(self, job):
        intent_id = f"job{next(self._numbers)}"
        return {"conversation": job.name, "epoch": job.epoch, "intent_id": intent_id}

    def _propose(self, dice, job, fields):
        text, job.began = self._unique(), time.monotonic()
        self.jobs[text] = job
        own_node = job.name in PHONES and dice.random() < 0.3
        for _ in range(dice.choice([1, 1, 2])):
            if not own_node:
                via = "whatsapp" if job.name in PHONES else "chatwoot"
                self._insist("send", fields | {"text": text, "via": via})
            elif (claim := self._insist("claim", fields | {"text": text}))["ok"]:
                outcome = self._send_with_own_node(job.name, text)
                intent_id = claim["intent"]["intent_id"]
                self._insist(
                    "complete", conversation=job.name, intent_id=intent_id, outcome=outcome
                )

    def _send_with_own_node(self, phone, text):
        url = f"{self.whatsapp.settings['WHATSAPP_URL']}/{webhooks.PHONE_NUMBER_ID}/messages"
        body = {"messaging_product": "whatsapp", "to": phone, "text": {"body": text}}
        options = {"timeout": 1, "allow_redirects": False, "stream": True}
        headers = {"Authorization": f"Bearer {self.whatsapp.TOKEN}"}
        try:
            with requests.post(url, json=body, headers=headers, **options) as response:
                return {200: "sent", 400: "failed"}.get(response.status_code, "uncertain")
        except requests.RequestException:
            return "uncertain"

    def _agent(self, dice, name):
        user = dice.choice([5, 6])
        owner, how = f"chatwoot:{user}", dice.random()
        if how < 0.6:
            terms = {"ttl": dice.choice([1, 2, 60]), "force": dice.random() < 0.5}
            held = self._insist(
                "lock", conversation=name, owner=owner, reason=self._unique(), **terms
            )
        elif how < 0.7:
            held = self._insist("request", conversation=name)
        elif name in PHONES:
            held = self._insist("events/whatsapp", webhooks.whatsapp_echo(phone=name))
        else:
            body = self.chatwoot.add(self._webhook(webhooks.agent_reply, name, user=user))
            held = self._insist("events/chatwoot", body)
        if "epoch" in held and dice.random() < 0.4:
            job = Job(name, held["epoch"], time.monotonic(), False)
            self._propose(dice, job, self._spelled_out(job) | {"actor": "human", "owner": owner})
        self._done.wait(dice.random() * 0.2)
        if "epoch" in held and dice.random() < 0.8:
            # Conditional, so that a yes proves that it ended a hold.
            epoch = held["epoch"] if held["mode"] != "bot" else None
            reason = self._unique() if epoch else None
            self._insist("release", conversation=name, epoch=epoch, reason=reason)
