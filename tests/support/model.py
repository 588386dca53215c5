"""What Handoff should do, said a second time: in memory, and with none of its code.

It knows one customer, who has two Chatwoot conversations and a phone number. Times are whole
seconds. Every command starts from `now`, which the caller moves with `advance`.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

PHONE = "+12025550143"
CONVERSATIONS = ("3:42", "3:43")
NAMES = (PHONE, *CONVERSATIONS)

TTL = 100
ALERT_BEFORE = 20
SEND_LEASE = 30
MAX_MESSAGE_AGE = 300
EVIDENCE = ["sending", "uncertain", "failed", "sent"]


@dataclass(eq=False)
class Job:
    """A bot with a ticket, or a person (`owner`) who has seen an epoch."""

    name: str
    epoch: int
    revision: int | None
    at: float
    owner: str | None = None
    fields: dict = field(default_factory=dict)
    sends: dict = field(default_factory=dict)  # by part


@dataclass(eq=False)
class Send:
    job: Job
    text: str
    lease_until: float
    by_handoff: bool
    retried: bool
    state: str = "sending"
    may_retry: bool = False


@dataclass
class Hold:
    policy: str
    owner: str | None = None
    confirmed: bool = False
    length: float = math.inf
    ends: float = math.inf
    warned: bool = False
    wanted_at: float | None = None
    parting: tuple | None = None  # the job that asked, and the epoch that asking began
    parted: int | None = None

    @property
    def mode(self):
        return "human" if self.confirmed else "handoff_pending"

    def lease(self, at, ttl):
        self.length = math.inf if ttl == -1 else ttl
        self.ends, self.warned = at + self.length, False

    def renew(self, at):
        if self.owner and at + self.length > self.ends:
            self.lease(at, self.length)


class Model:
    def __init__(self, now, policy, request_ttl):
        self.now, self.policy, self.request_ttl = now, policy, request_ttl
        self.holds = {}
        self.sends = []
        self.linked = set()
        self.alerts = Counter()
        self.epoch, self.revision = Counter(), Counter()
        # The newest of each kind of thing under each name, by its own time.
        self.acted, self.released = Counter(), Counter()
        self.written, self.returned = Counter(), Counter()

    # What a caller is shown

    def near(self, name):
        """The name itself, then those linked to it."""
        if name == PHONE:
            return [name, *sorted(self.linked)]
        return [name, PHONE] if name in self.linked else [name]

    def held(self, name):
        return [other for other in self.near(name) if other in self.holds]

    def holder(self, name):
        if name in self.holds:
            return name
        holds = self.holds
        return max(self.held(name), key=lambda n: (holds[n].confirmed, holds[n].ends), default=None)

    def silenced(self, name):
        if hold := self.holds.get(self.holder(name)):
            return "human_owns" if hold.confirmed else "handoff_pending"
        return None

    def unresolved(self, name, states=("sending", "uncertain")):
        near = self.near(name)
        return [send for send in self.sends if send.state in states and send.job.name in near]

    def bot_is_sending(self, name):
        return any(not send.job.owner for send in self.unresolved(name, ["sending"]))

    def shown(self, name):
        hold = self.holds.get(self.holder(name))
        if hold is None:
            return "bot", None, -2
        ttl = -1 if hold.ends == math.inf else math.ceil(hold.ends - self.now)
        return hold.mode, hold.owner, ttl

    # Time

    def advance(self, now, seen_from=None):
        """A caller under one name does not see the sends of the customer's other conversation."""
        self.now = now
        for send in self.unresolved(seen_from) if seen_from else self.sends:
            if send.state == "sending" and send.lease_until <= now:
                self.settle(send, "uncertain")
        for name, hold in list(self.holds.items()):
            if hold.ends > now:
                continue
            self.alerts[name, "lease_expired"] += 1
            if hold.policy == "hold" or (hold.owner and hold.wanted_at):
                self.holds[name] = Hold(self.policy, wanted_at=hold.wanted_at or hold.ends)
                self._move([name])
            else:
                self._give_back([name], hold.ends)

    def sweep(self):
        for name, hold in self.holds.items():
            if not hold.warned and hold.ends - min(ALERT_BEFORE, hold.length / 2) <= self.now:
                hold.warned = True
                self.alerts[name, "lease_expiring"] += 1

    # Ownership

    def _move(self, names):
        """The right to speak moves under these names, so no ticket near them survives."""
        self.epoch.update({other for name in names for other in self.near(name)})

    def _give_back(self, names, at):
        self._move(names)
        for name in names:
            self.holds.pop(name, None)
            self.returned[name] = max(self.returned[name], at)

    def _take(self, name, owner, at, ttl=None, policy=None):
        hold = self.holds.setdefault(name, Hold(self.policy))
        inherits = hold.owner is not None
        hold.policy = policy or (hold.policy if inherits else self.policy)
        hold.owner, hold.parting = owner, None
        hold.confirmed = not self.bot_is_sending(name)
        if inherits and ttl is None:
            hold.renew(at)
        else:
            hold.lease(at, ttl or TTL)

    def _at_work(self, name, latest, moved, replied=False, refused=False):
        """A person under one name renews, and answers a request, under the linked ones."""
        moved = [name] if moved else []
        for other in set(self.held(name)) - {name}:
            hold = self.holds[other]
            if hold.wanted_at and hold.wanted_at <= latest and not refused:
                if hold.owner is None:
                    del self.holds[other]
                    moved.append(other)
                elif replied:
                    hold.wanted_at = None
            hold.renew(min(latest, self.now))
        self._move(moved)

    def lock(self, name, owner, ttl, policy, force):
        now, hold, refusal, moved = self.now, self.holds.get(name), None, False
        self.acted[name] = max(self.acted[name], now)
        if hold and hold.owner == owner:
            hold.policy = policy or hold.policy
            hold.lease(now, ttl) if ttl else hold.renew(now)
        elif hold and hold.owner and not force:
            hold.renew(now)
            refusal = "held_by_other"
        else:
            if hold and not hold.owner:
                hold.wanted_at = None
            self._take(name, owner, now, ttl, policy)
            moved = True
        self._at_work(name, now, moved, refused=bool(refusal))
        return refusal

    def reply(self, name, owner, at, latest):
        """`latest` differs from `at` where the provider counts whole seconds."""
        if latest < self.released[name]:
            return
        hold, overtaken = self.holds.get(name), latest < self.acted[name]
        self.acted[name] = max(self.acted[name], latest)
        renews = hold and hold.owner and (hold.owner == owner or overtaken)
        moved = not renews and not (overtaken and at + TTL <= self.now)
        if (renews or moved) and hold and hold.wanted_at and hold.wanted_at <= latest:
            hold.wanted_at = None
        if renews:
            hold.renew(at)
        elif moved:
            self._take(name, owner, at)
        self._at_work(name, latest, moved, replied=True)
        self.advance(self.now, name)

    def renew(self, name, at):
        for other in self.held(name):
            self.holds[other].renew(at)

    def request(self, name, ttl=None, job=None):
        holder = self.holder(name)
        if job and not holder and job.epoch != self.epoch[name]:
            return "stale_epoch"
        name = PHONE if holder == PHONE else name
        self.acted[name] = max(self.acted[name], self.now)
        if name not in self.holds:
            self._move([name])
            parting = None if holder else (job, self.epoch[name])
            self.holds[name] = Hold(self.policy, parting=parting)
            self.holds[name].lease(self.now, ttl or self.request_ttl)
        if self.holds[name].wanted_at is None:
            self.holds[name].wanted_at = self.now
            self.alerts[name, "handoff_requested"] += 1
        return None

    def release(self, name):
        for other in self.near(name):
            self.released[other] = self.now
        self._give_back(self.held(name), self.now)

    def resolve(self, name, at):
        def newest(name):
            return at > max(self.acted[name], self.released[name])

        names = self.near(name) if newest(name) else [name]
        ended = [
            other
            for other in names
            if newest(other)
            and (other in self.holds or (other == name and at > self.written[name]))
        ]
        for other in names:
            self.released[other] = max(self.released[other], at)
        self._give_back(ended, at)

    def may_be_too_old(self, at):
        """A return under any of the customer's names may turn a message into context."""
        return at < max(self.returned.values(), default=0) or self.now - at > MAX_MESSAGE_AGE

    def must_be_too_old(self, name, at):
        return at < self.returned[name] or self.now - at > MAX_MESSAGE_AGE

    def customer_writes(self, name, at):
        for other in self.near(name):
            self.revision[other] += 1
            self.written[other] = max(self.written[other], at)

    # The gate

    def is_parting(self, job, part):
        hold = self.holds.get(job.name)
        return (
            self.held(job.name) == [job.name]
            and hold.parting == (job, self.epoch[job.name])
            and hold.parted in (None, part)
        )

    def bot_refusal(self, job, parting=False, begun=False):
        if not parting and self.silenced(job.name):
            return self.silenced(job.name)
        if not parting and job.epoch != self.epoch[job.name]:
            return "stale_epoch"
        if not begun and job.revision not in (None, self.revision[job.name]):
            return "superseded"
        return None

    def person_refusal(self, job):
        mode, owner, _ = self.shown(job.name)
        if mode != "human":
            return "not_human_owned" if mode == "bot" else mode
        if owner != job.owner:
            return "wrong_owner"
        return "stale_epoch" if job.epoch != self.epoch[job.name] else None

    def refusal(self, job, part, text):
        if (earlier := job.sends.get(part)) and not earlier.may_retry:
            return "duplicate" if earlier.text == text else "already_answered"
        if job.owner:
            refusal = self.person_refusal(job)
        else:
            begun = part > 1 and 1 in job.sends and job.sends[1].state != "failed"
            refusal = self.bot_refusal(job, self.is_parting(job, part), begun)
        return refusal or ("busy" if self.unresolved(job.name, ["sending"]) else None)

    def claim(self, job, part, text, by_handoff):
        send = Send(job, text, self.now + SEND_LEASE, by_handoff, retried=part in job.sends)
        if job.owner:
            self.reply(self.holder(job.name), job.owner, self.now, self.now)
        elif self.is_parting(job, part):
            self.holds[job.name].parted = part
        job.sends[part] = send
        self.sends.append(send)
        return send

    def settle(self, send, state, seen_by_handoff=False, quietly=False):
        if EVIDENCE.index(state) <= EVIDENCE.index(send.state):
            return
        # A retry that fails again has the cause that was alerted already.
        again = state == "failed" and send.retried and send.state == "sending"
        send.state, send.may_retry = state, state == "failed" and seen_by_handoff
        if state != "sent" and not (quietly or again):
            self.alerts[send.job.name, f"send_{state}"] += 1
        for name in self.held(send.job.name):
            if self.holds[name].owner and not self.bot_is_sending(name):
                self.holds[name].confirmed = True
