"""The schema, as numbered migrations. A released migration is never edited: add the next one."""

import secrets

from storage.transaction import StorageError, Transaction

MIGRATIONS = [
    """
    CREATE TABLE header (
        secret TEXT NOT NULL,
        first_epoch INTEGER NOT NULL,
        swept_at REAL NOT NULL,
        swept_steady REAL NOT NULL,
        id INTEGER PRIMARY KEY
    ) STRICT;

    CREATE TABLE conversations (
        name TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        customer TEXT NOT NULL,
        created_at REAL NOT NULL,
        epoch INTEGER NOT NULL,
        revision INTEGER NOT NULL,
        mode TEXT NOT NULL CHECK (mode IN ('bot', 'handoff_pending', 'human')),
        owner TEXT,
        owner_name TEXT,
        reason TEXT,
        held_at REAL,
        ttl INTEGER NOT NULL,
        expires_at REAL,
        on_expiry TEXT,
        requested_at REAL,
        confirming_since REAL,
        parting TEXT,
        parted TEXT,
        label TEXT,
        handback_id INTEGER,
        warn_at REAL,
        remind_at REAL,
        reminders INTEGER NOT NULL,
        due_at REAL,
        acted_at REAL NOT NULL,
        released_at REAL NOT NULL,
        returned_at REAL NOT NULL,
        customer_at REAL NOT NULL,
        labels_at REAL NOT NULL,
        heard_at REAL NOT NULL,
        turns INTEGER NOT NULL,
        turns_since REAL NOT NULL,
        contact_id TEXT,
        contact_name TEXT,
        phone TEXT,
        inbox_id INTEGER,
        inbox_type TEXT,
        via TEXT,
        recipient TEXT,
        chatwoot TEXT,
        id INTEGER PRIMARY KEY,
        CHECK (mode <> 'human' OR owner IS NOT NULL),
        CHECK (mode <> 'bot' OR (owner IS NULL AND expires_at IS NULL))
    ) STRICT;
    CREATE INDEX conversations_of_customer ON conversations (customer, kind, mode, name);
    CREATE INDEX conversations_held ON conversations (mode, id) WHERE mode <> 'bot';
    CREATE INDEX conversations_of_owner ON conversations (owner, id) WHERE owner IS NOT NULL;
    CREATE INDEX conversations_due ON conversations (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX conversations_expiring ON conversations (expires_at) WHERE expires_at IS NOT NULL;
    CREATE INDEX conversations_wanted ON conversations (requested_at)
        WHERE requested_at IS NOT NULL;

    CREATE TABLE terms (
        term TEXT NOT NULL,
        conversation TEXT NOT NULL,
        PRIMARY KEY (term, conversation)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE messages (
        conversation TEXT NOT NULL,
        key TEXT NOT NULL UNIQUE,
        twin TEXT,
        message_id TEXT NOT NULL,
        author TEXT NOT NULL,
        at REAL NOT NULL,
        received_at REAL NOT NULL,
        text TEXT NOT NULL,
        attachments TEXT,
        name TEXT,
        answered_by TEXT,
        taken INTEGER NOT NULL,
        waiting INTEGER NOT NULL,
        due_at REAL,
        id INTEGER PRIMARY KEY
    ) STRICT;
    CREATE INDEX messages_by_twin ON messages (twin) WHERE twin IS NOT NULL;
    CREATE INDEX messages_by_time ON messages (conversation, at);
    CREATE INDEX messages_unanswered ON messages (conversation, at)
        WHERE author = 'customer' AND answered_by IS NULL;
    CREATE INDEX messages_due ON messages (due_at)
        WHERE due_at IS NOT NULL AND answered_by IS NULL;

    CREATE TABLE intents (
        conversation TEXT NOT NULL,
        intent_id TEXT NOT NULL,
        owner_epoch INTEGER NOT NULL,
        actor TEXT NOT NULL,
        owner TEXT,
        state TEXT NOT NULL CHECK (state IN ('sending', 'sent', 'failed', 'uncertain')),
        text TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        input_ids TEXT NOT NULL,
        via TEXT,
        claimed_at REAL NOT NULL,
        lease_until REAL NOT NULL,
        settled_at REAL,
        provider_message_id TEXT,
        error TEXT,
        retryable INTEGER NOT NULL,
        delivery TEXT,
        echoes TEXT NOT NULL,
        id INTEGER PRIMARY KEY,
        UNIQUE (conversation, intent_id)
    ) STRICT;
    -- Forbids two sends in flight in one conversation.
    CREATE UNIQUE INDEX intents_sending ON intents (conversation) WHERE state = 'sending';
    -- Without `state` among its columns, SQLite prefers intents_by_time and walks every send.
    CREATE INDEX intents_uncertain ON intents (conversation, state, claimed_at)
        WHERE state = 'uncertain';
    CREATE INDEX intents_in_doubt ON intents (id) WHERE state = 'uncertain';
    CREATE INDEX intents_by_time ON intents (conversation, claimed_at);
    CREATE INDEX intents_by_provider_id ON intents (provider_message_id)
        WHERE provider_message_id IS NOT NULL;

    CREATE TABLE handbacks (
        conversation TEXT NOT NULL,
        at REAL NOT NULL,
        cause TEXT NOT NULL,
        owner TEXT,
        summary TEXT NOT NULL,
        task_state TEXT,
        unanswered TEXT NOT NULL,
        replied_at REAL NOT NULL,
        id INTEGER PRIMARY KEY
    ) STRICT;
    CREATE INDEX handbacks_of_conversation ON handbacks (conversation);

    CREATE TABLE history (
        conversation TEXT NOT NULL,
        at REAL NOT NULL,
        type TEXT NOT NULL,
        mode TEXT NOT NULL,
        owner TEXT,
        epoch INTEGER NOT NULL,
        requested_by TEXT,
        reason TEXT,
        intent_id TEXT,
        text TEXT,
        id INTEGER PRIMARY KEY
    ) STRICT;
    CREATE INDEX history_of_conversation ON history (conversation, id);
    CREATE INDEX history_by_type ON history (type, id);

    CREATE TABLE alerts (
        alert_id TEXT NOT NULL,
        type TEXT NOT NULL,
        conversation TEXT NOT NULL,
        at REAL NOT NULL,
        mode TEXT NOT NULL,
        owner TEXT,
        epoch INTEGER NOT NULL,
        expires_at REAL,
        customer_waiting INTEGER NOT NULL,
        contact TEXT,
        reason TEXT,
        intent_id TEXT,
        text TEXT NOT NULL,
        id INTEGER PRIMARY KEY
    ) STRICT;
    CREATE INDEX alerts_of_conversation ON alerts (conversation, id);
    CREATE INDEX alerts_by_type ON alerts (type, id);

    CREATE TABLE deliveries (
        alert INTEGER NOT NULL,
        target TEXT NOT NULL,
        chatwoot TEXT,
        due_at REAL NOT NULL,
        state TEXT NOT NULL CHECK (state IN ('pending', 'delivered', 'dropped')),
        attempts INTEGER NOT NULL,
        error TEXT,
        id INTEGER PRIMARY KEY,
        UNIQUE (alert, target)
    ) STRICT;
    CREATE INDEX deliveries_due ON deliveries (target, due_at) WHERE state = 'pending';

    CREATE TABLE keys (
        name TEXT NOT NULL UNIQUE,
        role TEXT NOT NULL,
        digest TEXT NOT NULL UNIQUE,
        created_at REAL NOT NULL,
        id INTEGER PRIMARY KEY
    ) STRICT;

    CREATE TABLE grants (
        actor TEXT NOT NULL,
        action TEXT NOT NULL,
        PRIMARY KEY (actor, action)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE marks (
        name TEXT PRIMARY KEY,
        value REAL NOT NULL
    ) STRICT, WITHOUT ROWID;

    -- A count is the sum of its rows. Writers that run at once use different slots.
    CREATE TABLE counters (
        day INTEGER NOT NULL,
        name TEXT NOT NULL,
        slot INTEGER NOT NULL,
        value REAL NOT NULL,
        PRIMARY KEY (day, name, slot)
    ) STRICT, WITHOUT ROWID
    """,
]

VERSION = "SELECT coalesce(max(version), 0) FROM migrations"


def version(tx: Transaction) -> int:
    return _known(tx.execute(VERSION)[0][0])


def _known(found: int) -> int:
    if found > len(MIGRATIONS):
        raise StorageError(
            f"The store has format {found}, from a newer Handoff; this one reads up to "
            f"{len(MIGRATIONS)}. Nothing was changed. Run the newer release."
        )
    return found


def require_current(found: int) -> None:
    if _known(found) < len(MIGRATIONS):
        raise StorageError("The store has an older format. `handoff serve` upgrades it.")


def migrate(tx: Transaction) -> None:
    tx.lock("migrations")
    tx.define("CREATE TABLE IF NOT EXISTS migrations (version INTEGER NOT NULL) STRICT")
    found = version(tx)
    for number, script in enumerate(MIGRATIONS[found:], found + 1):
        tx.lock_store()
        tx.define(script)
        tx.execute("INSERT INTO migrations VALUES (?)", number)
    if not found:
        tx.execute("INSERT INTO header VALUES (?, 0, 0, 0, 1)", new_secret())


def new_secret() -> str:
    return secrets.token_hex(32)
