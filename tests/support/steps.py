"""All that can happen to one customer. Each step does it to Handoff, then to the model."""

import itertools

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from handoff.errors import ChatwootUnavailable
from storage.transaction import StorageError
from tests.support import model, webhooks
from tests.support.model import CONVERSATIONS, NAMES, PHONE, TTL, Job
from tests.support.simulation import FATES, Parked


def cases(**choices):
    """Every combination as one draw, which is several times faster than a draw for each."""
    rows = itertools.product(*choices.values())
    return st.sampled_from([dict(zip(choices, row, strict=True)) for row in rows])


# Seconds since the last step: mostly a tie, or the edge of a lease, a warning or a send lease.
PAUSES = [0] * 12 + [1] * 6 + [9, 10, 20, 29, 30, 80, 99, 100, 400]
# A webhook is on time, or is held back until `arrive` picks it, which may be never.
LATE = [False, False, True]
RECENT = [0, 0, 0, 0, 1, 1, 2, 3, 7]
OWNERS = ["chatwoot:5", "chatwoot:6"]


def step(**choices):
    """A rule that first lets time pass. If it fails, the model is left as it was."""

    def decorate(action):
        def run(self, pause, case):
            world = self.world
            world.clock.advance(pause)
            world.fault, world.faulted = self.fault, False
            try:
                action(self, **case)
            except (StorageError, ChatwootUnavailable):
                assert world.faulted or "read" in world.down
                self.reached["failure"] += 1
            else:
                assert not world.faulted, "a storage failure was swallowed"
            self.fault, world.fault = world.fault, None
            self.reached["steps"] += 1

        run.__name__ = action.__name__
        return rule(pause=st.sampled_from(PAUSES), case=cases(**choices))(run)

    return decorate


def pick(items, back):
    return items[-1 - back % len(items)] if items else None


class Steps(RuleBasedStateMachine):
    """`reached` counts the steps, and the cases that they met."""

    def __init__(self, world, directories, reached):
        super().__init__()
        self.world, self.directory, self.reached = world, next(directories), reached
        self.model = self.fault = None
        self.swept = False
        self.jobs, self.parked, self.sends = [], [], []
        self.webhooks = []  # each is a function that delivers one
        self.listed = {}  # by Chatwoot's message id: what reading that message means
        self.seen = set()  # the message ids that Handoff has had

    @initialize(case=cases(policy=["resume", "hold"], request_ttl=[-1, 60], links=[2, 1, 0]))
    def start(self, case):
        self.world.begin(
            self.directory,
            TTL=TTL,
            ALERT_BEFORE=model.ALERT_BEFORE,
            SEND_TIMEOUT=model.SEND_LEASE / 2,
            MAX_MESSAGE_AGE=model.MAX_MESSAGE_AGE,
            MAX_REPLIES=1000,
            CHATWOOT_NOTES="off",
            ON_EXPIRY=case["policy"],
            REQUEST_TTL=case["request_ttl"],
        )
        self.model = model.Model(self.now, case["policy"], case["request_ttl"])
        for name in CONVERSATIONS[: case["links"]]:
            self.post(name, self.chatwoot(webhooks.typing, name))

    @property
    def now(self):
        return self.world.clock.now

    def call(self, path, name, **fields):
        decision = self.world.call(path, **fields)
        self.model.advance(self.now, name)
        return decision

    def expect(self, decision, refusal):
        assert (decision.ok, decision.reason) == (refusal is None, refusal), (refusal, decision)
        assert not (refusal and decision.bot_may_reply)
        self.reached[refusal or "ok"] += 1

    def new_job(self, decision, owner=None, spelled_out=False):
        job = Job(decision.conversation, decision.epoch, decision.revision, self.now, owner)
        job.fields = {"ticket": decision.ticket}
        if owner or spelled_out:
            job.revision, job.at = None, None
            job.fields = {"conversation": job.name, "intent_id": f"job{len(self.jobs)}"}
        self.jobs.append(job)

    # Commands

    @step(name=NAMES, spelled_out=[False, False, True])
    def check(self, name, spelled_out):
        decision = self.call("check", name, conversation=name)
        self.expect(decision, self.model.silenced(name))
        assert decision.bot_may_reply == bool(decision.ticket) == decision.ok
        if decision.ok:
            self.new_job(decision, spelled_out=spelled_out)

    @step(back=RECENT)
    def check_again(self, back):
        if job := pick([job for job in self.jobs if "ticket" in job.fields], back):
            self.expect(self.call("check", job.name, **job.fields), self.model.bot_refusal(job))

    @step(
        name=NAMES,
        owner=OWNERS,
        ttl=[None, None, 10, 200, -1],
        policy=[None, None, "resume", "hold"],
        force=[False, True],
        behind=[None, None, None, 0, 1],
    )
    def lock(self, name, owner, ttl, policy, force, behind):
        epoch = None if behind is None else max(self.model.epoch[name] - behind, 0)
        fields = {"owner": owner, "ttl": ttl, "on_expiry": policy, "force": force, "epoch": epoch}
        decision = self.call("lock", name, conversation=name, **fields)
        if epoch not in (None, self.model.epoch[name]):
            self.expect(decision, "stale_epoch")
        else:
            self.expect(decision, self.model.lock(name, owner, ttl, policy, force))
        self.new_job(decision, owner)

    @step(name=NAMES, ttl=[None, None, 10])
    def request(self, name, ttl):
        decision = self.call("request", name, conversation=name, ttl=ttl)
        self.expect(decision, self.model.request(name, ttl))

    @step(back=RECENT)
    def request_with_ticket(self, back):
        if job := pick([job for job in self.jobs if "ticket" in job.fields], back):
            decision = self.call("request", job.name, **job.fields)
            self.expect(decision, self.model.request(job.name, job=job))

    @step(name=[PHONE, *NAMES], behind=[None, None, None, 0, 1])
    def release(self, name, behind):
        epoch = None if behind is None else max(self.model.epoch[name] - behind, 0)
        decision = self.call("release", name, conversation=name, epoch=epoch)
        stale = epoch not in (None, self.model.epoch[name])
        self.expect(decision, "stale_epoch" if stale else None)
        if not stale:
            self.model.release(name)

    # The gate

    @step(name=NAMES, fate=FATES, how=["slow", "claim", "send"], ask=[False, False, True])
    def whole_turn(self, name, fate, how, ask):
        """Without this, a random history would seldom get a fresh ticket as far as the gate."""
        self.world.fault = None
        self.call("release", name, conversation=name)
        self.model.release(name)
        self.new_job(self.call("check", name, conversation=name))
        self._propose(self.jobs[-1], 1, "a", fate, how, ask)

    @step(
        back=RECENT,
        part=[1, 1, 2],
        text=["a", "a", "a", "b"],
        fate=["accept", *FATES],
        how=["send", "slow", "claim"],
        ask=[False] * 5 + [True],
    )
    def propose(self, back, **proposal):
        if job := pick(self.jobs, back):
            self._propose(job, **proposal)

    @step(back=[0, 0, 1], fate=FATES, how=["send", "slow", "claim"])
    def retry(self, back, fate, how):
        if self.sends:
            send, part = pick(self.sends, back)
            self._propose(send.job, part, send.text, fate, how, False)

    @step(name=NAMES, owner=[None, None, *OWNERS], fate=FATES, how=["send", "slow", "claim"])
    def person_sends(self, name, owner, fate, how):
        decision = self.call("check", name, conversation=name)
        self.new_job(decision, owner or decision.owner or "phone")
        self._propose(self.jobs[-1], 1, "a", fate, how, False)

    def _propose(self, job, part, text, fate, how, ask):
        world, ask = self.world, ask and not job.owner
        fields = job.fields | {"part": part, "text": text, "epoch": job.epoch}
        fields |= {"actor": "human", "owner": job.owner} if job.owner else {}
        if how != "claim":
            fields["via"] = "whatsapp" if job.name == PHONE else "chatwoot"
        if ask:
            # The request is a transaction of its own, and stands whatever follows.
            world.fault, fields["request_human"] = None, "Wants a person"
            self.model.advance(self.now, job.name)
            self.model.request(job.name, job=job)
        world.fate, world.reads, before = fate, [], len(world.submissions)
        call = world.call_slowly if how == "slow" else world.call
        try:
            result = call("claim" if how == "claim" else "send", **fields)
        except StorageError:
            if len(world.submissions) == before:
                raise
            result, world.faulted = None, False  # sent, but its result was lost
        self.model.advance(self.now, job.name)
        for _, ids in world.reads:
            for id in ids:
                if id not in self.seen:
                    self.listed[id](job)
        submitted = world.submissions[before:]
        if refusal := self.model.refusal(job, part, text):
            assert not submitted, f"sent in spite of {refusal}"
            repeated = refusal == "duplicate" and how != "claim" and job.sends[part].state == "sent"
            answer = (result.ok, result.reason, result.bot_may_reply)
            assert answer == (repeated, refusal, False), (refusal, result)
            self.reached[refusal] += 1
            return

        if not job.owner and job.name in CONVERSATIONS:
            assert job.name in dict(world.reads), "Chatwoot was not read before the claim"
        self.reached["person" if job.owner else "bot"] += 1
        self.reached["parting"] += self.model.is_parting(job, part)
        self.reached["retry"] += part in job.sends
        send = self.model.claim(job, part, text, by_handoff=how != "claim")
        self.sends.append((send, part))
        if how == "claim":
            self.expect(result, None)
            assert not submitted
            return
        ((marker, _, delivery),) = submitted
        if delivery:
            self._can_echo(send, marker, delivery)
        if isinstance(result, Parked):
            self.parked.append((result, send, fate))
        elif result:
            self._answered(result, send, fate)

    def _answered(self, decision, send, fate):
        self.model.settle(send, FATES[fate], seen_by_handoff=True)
        self.expect(decision, None if send.state == "sent" else f"send_{send.state}")
        assert decision.intent.state == send.state

    @step(back=[0, 1])
    def provider_answers(self, back):
        if self.parked:
            self.parked.remove(chosen := pick(self.parked, back))
            parked, send, fate = chosen
            decision = parked.resume()
            self.model.advance(self.now, send.job.name)
            self.reached["late answer"] += send.state != "sending"
            self._answered(decision, send, fate)

    @step(back=RECENT, outcome=["sent", "sent", "failed", "uncertain"])
    def complete(self, back, outcome):
        if not self.sends:
            return
        send, part = pick(self.sends, back)
        job, send = send.job, send.job.sends[part]
        decision = self.call("complete", job.name, **job.fields, part=part, outcome=outcome)
        if send.state == "sending" and send.by_handoff:
            self.expect(decision, "busy")
        else:
            self.model.settle(send, outcome, quietly=send.state != "sending")
            self.expect(decision, None if send.state == outcome else "already_answered")

    # Events

    def chatwoot(self, build, name, **options):
        return build(at=self.now, conversation=int(name.split(":")[1]), **options)

    def post(self, name, body):
        decision = self.world.event(body)
        self.model.advance(self.now, name)
        if name != PHONE and name not in self.model.linked:  # only linking looks from the phone
            self.model.advance(self.now, PHONE)
            self.model.linked.add(name)
        return decision

    def happens(self, name, body, id, meaning, late):
        """Deliver a webhook now or later. A message, which has an `id`, counts only once."""

        def deliver():
            decision = self.post(name, body)
            if id in self.seen:
                self.expect(decision, "duplicate")
                return
            self.seen |= {id} - {None}
            assert meaning(decision) or not decision.bot_may_reply

        self.webhooks.append(deliver)
        if not late:
            deliver()

    @step(back=[*RECENT, 4, 5, 6])
    def arrive(self, back):
        if deliver := pick(self.webhooks, back):
            deliver()

    @step(name=NAMES, late=LATE)
    def customer_writes(self, name, late):
        at, id = self.now, webhooks.fresh_id()
        if name == PHONE:
            body = webhooks.whatsapp_message(at=at, id=f"wamid.{id}")
        else:
            body = self.chatwoot(webhooks.customer_message, name, id=id)

        def meaning(decision):
            written = min(self.now, at + 0.999) if name == PHONE else at
            if decision.reason == "too_old":
                assert self.model.may_be_too_old(written)
                self.expect(decision, "too_old")
                return False
            assert not self.model.must_be_too_old(name, written)
            self.model.customer_writes(name, written)
            self.expect(decision, self.model.silenced(name))
            if decision.ok:
                self.new_job(decision)
            return decision.ok

        self.happens(name, body, id, meaning, late)

    @step(name=NAMES, user=[5, 6], late=LATE)
    def person_replies(self, name, user, late):
        at, id = self.now, webhooks.fresh_id()
        if name == PHONE:
            body = webhooks.whatsapp_echo(at=at, id=f"wamid.{id}")
            owner, latest = "phone", at + 0.999
        else:
            body = self.chatwoot(webhooks.agent_reply, name, id=id, user=user)
            owner, latest = f"chatwoot:{user}", at
            self.world.chatwoot.add(body)

        def read(job):
            # A reply whose lease would be over matters only to a ticket that is older still.
            if at >= (job.at or self.now) or at + TTL > self.now:
                self.seen.add(id)
                self.reached["lost webhook"] += 1
                self.model.reply(name, owner, at, at + 0.999)

        self.listed[id] = read
        self.happens(name, body, id, lambda _: self.model.reply(name, owner, at, latest), late)

    @step(name=CONVERSATIONS, late=LATE)
    def resolve(self, name, late):
        at, body = self.now, self.chatwoot(webhooks.resolve, name)
        self.happens(name, body, None, lambda _: self.model.resolve(name, at), late)

    @step(name=CONVERSATIONS, late=LATE)
    def note(self, name, late):
        at, body = self.now, self.chatwoot(webhooks.note, name)
        self.happens(name, body, body["id"], lambda _: self.model.renew(name, at), late)

    @step(name=CONVERSATIONS)
    def typing(self, name):
        self.post(name, self.chatwoot(webhooks.typing, name))
        self.model.renew(name, self.now)

    def _can_echo(self, send, marker, delivery):
        name, id = send.job.name, delivery.id

        def read(job):
            if send in self.model.unresolved(job.name):
                self.seen.add(id)
                self.model.settle(send, "sent")

        if name == PHONE:
            body, id = webhooks.whatsapp_status(id, intent=marker, at=self.now), None
        else:
            body, self.listed[id] = self.world.chatwoot.echo(delivery), read
        self.happens(name, body, id, lambda _: self.model.settle(send, "sent"), late=True)

    # The scheduler, and faults

    @step(down=[[], [], ["alert"], ["read"]])
    def sweep(self, down):
        self.world.fault, self.world.down = None, set(down)
        self.world.app.tick()
        self.model.advance(self.now)
        self.model.sweep()
        self.swept = True

    @step(
        at=[*range(1, 25), *[f"INSERT INTO {t}" for t in ("history", "alerts", "deliveries")] * 8]
    )
    def the_store_will_fail(self, at):
        self.world.fault = at

    @step(really=[True, False, False])
    def crash_and_restart(self, really):
        if really:
            self.crash()
            self.world.start()
            self.reached["restart"] += 1

    def crash(self):
        while self.parked:
            self.parked.pop()[0].resume(killed=True)
        self.world.app.close()
