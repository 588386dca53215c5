"""Compares what callers were told, and what the providers received, with Handoff's records."""

import bisect
import math
import re
from collections import Counter, defaultdict
from itertools import accumulate

from tests.support.crowd import OTHER_NAME

STATES = ("sending", "sent", "failed", "uncertain")
ALERTED = {"expired": "lease_expired", "requested": "handoff_requested"}
ALERTED["uncertain"] = "send_uncertain"


def everything(server, path):
    """Oldest first."""
    items, page = [], {"next": ""}
    while page["next"] is not None:
        page = server.get(path, limit=500, cursor=page["next"])
        items += page["items"]
    return items[::-1]


def figures(server):
    found = re.findall(r"^handoff_(\S+) (\S+)$", server.call("GET", "/metrics").text, re.M)
    return {name: float(value) for name, value in found}


class Audit:
    """`problems` maps each broken promise to its evidence."""

    def __init__(self, server, crowd, receiver):
        self.crowd, self.problems = crowd, defaultdict(list)
        self.history, self.alerts = (everything(server, f"/v1/{p}") for p in ("history", "alerts"))
        self.names = {c["conversation"]: c for c in everything(server, "/v1/conversations")}
        self.answered = [call for call in crowd.calls if call.answer]
        self.receipts = Counter(crowd.chatwoot.texts + crowd.whatsapp.texts)
        self.states = {}  # by text
        self.takeovers_during_a_send = 0
        self._replay_the_history()
        self._compare_the_receipts()
        self._compare_takeovers_by_the_callers_clock()
        self._look_for_what_was_acknowledged()
        self._compare_epochs_by_the_callers_clock()
        self._compare_the_alerts(receiver)
        counted, states = figures(server), Counter(self.states.values())
        for state in STATES:
            counter = counted[f'intents{{state="{state}"}}']
            self.require(counter == states[state], "a count is wrong", (state, counter, states))

    def require(self, condition, problem, evidence):
        if not condition:
            self.problems[problem].append(evidence)

    def _replay_the_history(self):
        holds = dict.fromkeys(OTHER_NAME, ("bot", None))
        texts, in_flight = {}, defaultdict(set)
        for entry in self.history:
            name, kind = entry["conversation"], entry["type"]
            other, intent = OTHER_NAME[name], (name, entry["intent_id"])
            flying = in_flight[min(name, other)]
            if kind == "claimed":
                texts[intent] = text = entry["text"]
                self.require(not flying, "two sends were in flight", entry)
                self.require(self.states.get(text, "failed") == "failed", "claimed twice", entry)
                self._judge_the_claim(entry, holds[name], holds[other])
                self.states[text] = "sending"
                flying.add(text)
            elif kind in STATES:
                self.states[texts[intent]] = kind
                flying.discard(texts[intent])
            elif kind in ("locked", "taken_over", "confirmed"):
                bot_is_sending = any(self.crowd.jobs[text].by_bot for text in flying)
                self.takeovers_during_a_send += bot_is_sending
                confirmed = entry["mode"] == "human"
                self.require(
                    not (confirmed and bot_is_sending),
                    "a person was confirmed during a bot send",
                    entry,
                )
            holds[name] = entry["mode"], entry["owner"]
        for name, c in self.names.items():
            same = holds[name] == (c["mode"], c["owner"])
            self.require(same, "the history disagrees with the state", (holds[name], c))

    def _judge_the_claim(self, entry, own, linked):
        job = self.crowd.jobs[entry["text"]]
        parting = job.asks and own == ("handoff_pending", None) and linked[0] == "bot"
        if job.by_bot:
            free = own[0] == linked[0] == "bot"
            self.require(free or parting, "a send was claimed after a takeover", entry)
        else:
            holder = linked if own[0] == "bot" else own
            self.require(holder == ("human", entry["requested_by"]), "a stranger sent", entry)
        self.require(entry["epoch"] == job.epoch + parting, "an old ticket passed the gate", entry)

    def _compare_the_receipts(self):
        submitted = defaultdict(list)
        for request, fault in self.crowd.chatwoot.submissions + self.crowd.whatsapp.submissions:
            submitted[request.json.get("content") or request.json["text"]["body"]].append(fault)
        for text, faults in submitted.items():
            self.require(text in self.states, "sent with no claim", text)
            self.require(set(faults[:-1]) <= {"rate_limit"}, "submitted twice", (text, faults))
        for text, state in self.states.items():
            allowed = {"sent": [1], "failed": [0], "uncertain": [0, 1]}.get(state, [])
            self.require(self.receipts[text] in allowed, "a state is untrue", (text, state))

    def _compare_takeovers_by_the_callers_clock(self):
        """With no help from the history: a lock made wholly between a ticket and its send."""
        locks = defaultdict(list)
        for call in self.answered:
            if call.path == "lock":
                name = call.body["conversation"]
                locks[min(name, OTHER_NAME[name])].append(call)
        self.overtaken = 0
        for text, job in self.crowd.jobs.items():
            near = locks[min(job.name, OTHER_NAME[job.name])]
            if job.by_bot and any(job.seen_at < c.began and c.ended < job.began for c in near):
                self.overtaken += 1
                self.require(not self.receipts[text], "a late reply reached the customer", text)

    def _look_for_what_was_acknowledged(self):
        reasons, tickets = {entry["reason"] for entry in self.history}, Counter()
        for call in self.answered:
            answer, lost = call.answer, "an acknowledged change was lost"
            if call.path in ("lock", "release") and answer["ok"] and call.body["reason"]:
                self.require(call.body["reason"] in reasons, lost, call)
            if call.path in ("send", "claim") and answer["ok"]:
                state = self.states.get(call.body["text"])
                self.require(state == "sent" or (state and call.path == "claim"), lost, call)
            if call.path.startswith("events") and answer["ok"]:
                tickets[answer["conversation"], answer["revision"]] += 1
            final = self.names[answer["conversation"]]
            self.require(
                all(final[key] >= answer[key] for key in ("epoch", "revision")), lost, call
            )
        for message, count in tickets.items():
            self.require(count == 1, "one message got two tickets", message)

    def _compare_epochs_by_the_callers_clock(self):
        by_name = defaultdict(list)
        for call in sorted(self.answered, key=lambda call: call.ended):
            by_name[call.answer["conversation"]].append(call)
        for calls in by_name.values():
            ends = [call.ended for call in calls]
            highest = [-math.inf, *accumulate((call.answer["epoch"] for call in calls), max)]
            for call in calls:
                before = highest[bisect.bisect_left(ends, call.began)]
                self.require(call.answer["epoch"] >= before, "an epoch fell", call)

    def _compare_the_alerts(self, receiver):
        causes = Counter((e["conversation"], ALERTED.get(e["type"])) for e in self.history)
        recorded = Counter((alert["conversation"], alert["type"]) for alert in self.alerts)
        for key in [(name, kind) for name in OTHER_NAME for kind in ALERTED.values()]:
            evidence = (key, causes[key], recorded[key])
            self.require(causes[key] <= recorded[key], "a change has no alert", evidence)
            self.require(causes[key] >= recorded[key], "an alert has no cause", evidence)
        received = {alert["id"] for alert in receiver.alerts}
        for alert in self.alerts:
            arrived = alert["id"] in received or alert["type"] == "lease_expiring"
            self.require(arrived, "an alert never arrived", alert)
        for id in received - {alert["id"] for alert in self.alerts}:
            self.require(False, "an alert has no record", id)
