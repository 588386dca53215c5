"""`handoff demo`: the race between a bot and an agent, played through a real server."""

import itertools
import shutil
import signal
import sys
import textwrap
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

import click

from handoff.channels.chatwoot import NOTE_PREFIX
from handoff.cli.stage import Stage, staged

LEASE = 10
COLOURS = {"Customer": "cyan", "Bot": "magenta", "Agent": "yellow", "Handoff": "green"}
AGENT = {"id": 5, "name": "Ana", "type": "user"}
INDENT = " " * 12

_message_ids = itertools.count(1).__next__


class Chat(NamedTuple):
    """A conversation in Chatwoot, and the webhooks that it would cause."""

    stage: Stage
    number: int
    customer: str

    @property
    def name(self) -> str:
        return f"3:{self.number}"

    def customer_writes(self, text: str) -> dict[str, Any]:
        return self._webhook(content=text, message_type="incoming")

    def agent_writes(self, text: str, private: bool = False) -> dict[str, Any]:
        return self._webhook(content=text, message_type="outgoing", sender=AGENT, private=private)

    def _webhook(self, **message: object) -> dict[str, Any]:
        contact = {
            "id": self.number,
            "name": self.customer,
            "phone_number": f"+120255501{self.number}",
        }
        return self.stage.post(
            "events/chatwoot",
            event="message_created",
            id=_message_ids(),
            created_at=time.time(),
            account={"id": 3},
            conversation={"id": self.number, "inbox_id": 1, "meta": {"sender": contact}},
            **message,
        )


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _say(who: str, text: str, call: str | None = None) -> None:
    width = max(min(shutil.get_terminal_size().columns, 100) - len(INDENT), 30)
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, width)]
    click.echo(click.style(f"  {who:10}", fg=COLOURS[who]) + f"\n{INDENT}".join(lines))
    if call:
        click.secho(INDENT + call, dim=True)
    if sys.stdout.isatty():
        time.sleep(1)  # for the reader


def _decided(path: str, decision: dict[str, Any], field: str = "bot_may_reply") -> None:
    reason = f", reason: {decision['reason']}" if decision["reason"] else ""
    result = f"{field}: {str(decision[field]).lower()}{reason}"
    _say("Handoff", decision["message"], f"POST /v1/{path} -> {result}")


def _customer_writes(chat: Chat, text: str) -> dict[str, Any]:
    _say("Customer", f'"{text}"')
    decision = chat.customer_writes(text)
    _decided("events/chatwoot", decision)
    return decision


def _agent_writes(chat: Chat, text: str, private: bool = False) -> dict[str, Any]:
    _say("Agent", f'(private note) "{text}"' if private else f'"{text}"')
    return chat.agent_writes(text, private)


def _bot_sends(chat: Chat, ticket: str, text: str) -> None:
    _say("Bot", f'tries to send "{text}"')
    _decided("send", chat.stage.post("send", ticket=ticket, text=text), "ok")


def _play(chat: Chat) -> None:
    stage = chat.stage
    _heading("1. The bot starts writing")
    ticket = _customer_writes(chat, "My bike arrived with a bent wheel.")["ticket"]
    _say("Bot", "waits for its model...")

    _heading("2. An agent replies first")
    _decided("events/chatwoot", _agent_writes(chat, "So sorry! I'll send you a new wheel today."))

    _heading("3. The bot's reply is stopped")
    _bot_sends(chat, ticket, "Sorry, we do not replace wheels.")

    _heading(f"4. The lease warns before it ends (cut to {LEASE} seconds here)")
    stage.post("lock", conversation=chat.name, owner=f"chatwoot:{AGENT['id']}", ttl=LEASE)
    _say("Handoff", f'(private note) "{stage.next_note().removeprefix(NOTE_PREFIX)}"')

    _heading("5. The bot gets the hand-back")
    _agent_writes(chat, "!bot A new wheel ships today and arrives on Friday.", private=True)
    decision = _customer_writes(chat, "Thanks! When will it get here?")
    _say("Bot", f'is told what was settled: "{decision["handback"]["summary"]}"')
    _bot_sends(chat, decision["ticket"], "Your new wheel arrives on Friday.")

    _heading("All that the customer got from the bot")
    for text in stage.delivered:
        _say("Bot", f'"{text}"')


def _leave_work(stage: Stage) -> None:
    """One conversation for each part of the console's queue."""
    asked = Chat(stage, 43, "Tom Becker").customer_writes("I was charged twice. A person, please.")
    stage.post("request", ticket=asked["ticket"], reason="Was charged twice")
    held = Chat(stage, 44, "Priya Nair")
    held.customer_writes("Can I swap the frame for a size L?")
    held.agent_writes("Let me check the stock for you.")
    ticket = Chat(stage, 45, "Luis Ortega").customer_writes("Are you open on Sunday?")["ticket"]
    stage.post("claim", ticket=ticket, text="Yes, from 10 to 4.")
    stage.post("complete", ticket=ticket, outcome="uncertain")


def _interrupt(number: int, frame: FrameType | None) -> None:
    _on_stop(lambda *_: None)  # a second Ctrl-C must not cut the cleaning up short
    raise KeyboardInterrupt


def _on_stop(handler: Callable[[int, FrameType | None], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


@click.command("demo")
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 in a container.")
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="A free one by default.")
@click.option("--exit", "leave", is_flag=True, help="Stop at the end, and leave no console open.")
def demo_command(host: str, port: int, leave: bool) -> None:
    """Watch an agent's reply stop the bot's. Needs no accounts.

    It runs a real server on a throwaway store, and ignores your HANDOFF_* settings.
    """
    _on_stop(_interrupt)
    with suppress(KeyboardInterrupt), staged(host, port) as stage:
        chat, link = Chat(stage, 42, "Marta Reyes"), f"{stage.url}/#key={stage.key}"
        click.echo("A real Handoff on a throwaway store. Chatwoot and the bot are played here.")
        click.echo(f"Watch in the console: {link}")
        _play(chat)
        if not leave:
            _leave_work(stage)
            _heading("The console is open, with three more customers for you to handle")
            click.echo(f"  Sign in     {link}")
            click.echo(f"  This story  {stage.url}/conversation?name={chat.name}")
            click.echo("\nCtrl-C stops the demo.")
            stage.wait()
    click.echo("\nThe demo has stopped, and its store is deleted.")
