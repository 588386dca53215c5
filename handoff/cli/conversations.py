"""Commands that show and change conversations."""

from typing import Any

import click

from handoff import decoding, inputs, startup, wording
from handoff.channels import steering
from handoff.cli.common import CALLER, as_json, plain, print_json, print_table, service
from handoff.outputs import Decision, Page
from handoff.usecases import commands, lists, metrics, retention

limit = click.option("--limit", default=50, show_default=True, help="Rows to show, up to 500.")
cursor = click.option("--cursor", help="Go on from an earlier page.")
reason = click.option("--reason", help="Why, for the history.")


def _print_decision(decision: Decision, as_json: bool) -> None:
    if as_json:
        print_json(decision)
        return
    click.echo(f"{plain(decision.conversation)}: {plain(decision.message)}")
    facts = {"mode": decision.mode, "owner": decision.owner, "held as": decision.held_as or None}
    for name, value in (facts | {"ttl": decision.ttl, "epoch": decision.epoch}).items():
        if value is not None:
            click.echo(f"  {name:8} {plain(value)}")
    for intent in decision.unresolved_sends:
        click.echo(f"  {intent.state:8} {intent.intent_id}: {plain(intent.text)[:100]}")


def _print_more(page: Page[Any]) -> None:
    if page.next:
        click.echo(f"There is more: add --cursor {page.next}")


@click.command("status")
@click.argument("conversation", required=False)
@as_json
def status_command(conversation: str | None, as_json: bool) -> None:
    """Show who has a conversation or, with none, how the service is."""
    handoff = service()
    if conversation is not None:
        given = decoding.convert(inputs.Named, {"conversation": conversation})
        _print_decision(handoff.run(commands.status, given), as_json)
        return
    summary = handoff.run(metrics.summary)
    if as_json:
        print_json(summary)
        return
    modes = summary.conversations
    click.echo("Handoff is running." if summary.running else "Handoff is not running.")
    click.echo(f"  store    {handoff.store.location}")
    click.echo(f"  key      {startup.where_key_is(handoff.settings)}")
    click.echo(f"  held     {modes['human']}")
    click.echo(f"  waiting  {modes['handoff_pending']}")
    click.echo(
        f"  sends    {summary.intents['sent']} sent, {summary.intents['uncertain']} uncertain"
    )


@click.command("list")
@click.option(
    "--mode", default="held", show_default=True, help="held, human, handoff_pending, bot or all."
)
@click.option("--owner", help="Only this owner's.")
@click.option("--search", "q", help="A customer's name, phone number or id.")
@limit
@cursor
@as_json
def list_command(as_json: bool, mode: str, **options: Any) -> None:
    """List the conversations in which the bot is silent."""
    given = decoding.convert(
        inputs.ListConversations, options, {} if mode == "all" else {"mode": mode}
    )
    page = service().run(lists.conversations, CALLER, given)
    if as_json:
        print_json(page)
        return
    ends = {-1: "never", -2: None}
    rows = [
        (
            c.conversation,
            c.contact and c.contact.name,
            c.mode,
            c.owner_name or c.owner,
            ends.get(c.ttl, f"in {wording.span(c.ttl)}"),
            c.reason and c.reason[:60],
        )
        for c in page.items
    ]
    heads = ("CONVERSATION", "CUSTOMER", "MODE", "OWNER", "ENDS", "REASON")
    print_table(heads, rows, "No conversation is held." if mode == "held" else "None.")
    _print_more(page)


@click.command("lock")
@click.argument("conversation")
@click.option("--owner", help="Who takes it.  [default: human]")
@click.option("--ttl", help="For how long: 900, 15m, 2h or forever.")
@click.option("--on-expiry", help="resume (the bot answers again) or hold.")
@click.option("--force", is_flag=True, help="Take it from another person.")
@reason
@as_json
def lock_command(as_json: bool, ttl: str | None, **options: Any) -> None:
    """Silence the bot in a conversation. Exits with 1 if another person has it."""
    seconds, rest = steering.duration(ttl or "")
    given = decoding.convert(
        inputs.Lock, options, {"ttl": seconds if seconds and not rest else ttl}
    )
    decision = service().run(commands.lock, CALLER, given)
    _print_decision(decision, as_json)
    if not decision.ok:
        click.echo("Not locked. Add --force to take it over.", err=True)
        raise SystemExit(1)


@click.command("release")
@click.argument("conversation")
@click.option("--summary", help="What was settled, for the bot.")
@reason
@as_json
def release_command(as_json: bool, **options: Any) -> None:
    """Give a conversation back to the bot."""
    given = decoding.convert(inputs.Release, options)
    _print_decision(service().run(commands.release, CALLER, given), as_json)


@click.command("history")
@click.argument("conversation", required=False)
@limit
@cursor
@as_json
def history_command(as_json: bool, **options: Any) -> None:
    """Show who changed what and why, newest first."""
    page = service().run(lists.history, CALLER, decoding.convert(inputs.ListEntries, options))
    if as_json:
        print_json(page)
        return
    rows = [
        (e.at, e.conversation, e.type, e.requested_by, e.owner, e.epoch, e.reason)
        for e in page.items
    ]
    heads = ("AT", "CONVERSATION", "TYPE", "BY", "OWNER", "EPOCH", "REASON")
    print_table(heads, rows, "Nothing has happened yet.")
    _print_more(page)


@click.command("forget")
@click.argument("conversation")
@as_json
def forget_command(as_json: bool, **options: Any) -> None:
    """Erase a customer's messages and name, in all their conversations."""
    names = retention.forget(service(), decoding.convert(inputs.Named, options))
    if as_json:
        print_json({"erased": names})
    else:
        click.echo(f"Erased the text of {', '.join(map(plain, names))}.")
