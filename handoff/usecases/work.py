"""One transaction, with the settings that the rules need."""

from handoff import inputs, names, tickets
from handoff.errors import BadInput
from handoff.settings import Settings
from storage.transaction import Transaction


class Work:
    __slots__ = ("settings", "tx")

    def __init__(self, tx: Transaction, settings: Settings) -> None:
        self.tx = tx
        self.settings = settings

    @property
    def now(self) -> float:
        return self.tx.now

    def name(self, given: inputs.Named) -> names.Name:
        return given.name(self.settings.phone_region)

    def optional_name(self, given: inputs.Named) -> names.Name | None:
        named = given.conversation or given.account_id or given.conversation_id
        return self.name(given) if named else None

    def ticket(self, given: inputs.Ticketed) -> tickets.Ticket | None:
        if given.ticket is None:
            return None
        ticket = tickets.unseal(self.tx.header.secret, given.ticket)
        name = self.optional_name(given)
        if name and name.key != ticket.conversation:
            raise BadInput(f"`ticket` is for {ticket.conversation}. Leave `conversation` out.")
        return ticket

    def seal(self, ticket: tickets.Ticket) -> str:
        return tickets.seal(self.tx.header.secret, ticket)


class Rehearsed(Exception):
    """Ends a dry run: the transaction is rolled back, and `result` is returned all the same."""

    def __init__(self, result: object) -> None:
        self.result = result
