-- One schema for SQLite and PostgreSQL. Times are Unix microseconds, and flags
-- are 0 or 1. Writes are serialised, so ids are allocated by the writer.

-- Configuration and what each server offers, as JSON.
CREATE TABLE documents (
    name     TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    body     BYTEA NOT NULL
);

CREATE TABLE journals (
    id      BIGINT PRIMARY KEY,
    head    BIGINT NOT NULL,
    trimmed BIGINT NOT NULL,
    events  BIGINT NOT NULL,
    bytes   BIGINT NOT NULL,
    lost    BIGINT NOT NULL
);

-- An id is a journal's number above a 40-bit sequence number, so each journal
-- is one ascending range: appending and trimming touch only its two ends.
CREATE TABLE entries (
    id        BIGINT PRIMARY KEY,
    flags     BIGINT NOT NULL,
    size      BIGINT NOT NULL,
    released  BIGINT NOT NULL,
    name      TEXT NOT NULL,
    arguments TEXT NOT NULL,
    event_id  TEXT NOT NULL,
    happened  TEXT NOT NULL,
    meta      BYTEA,
    data      BYTEA
);
CREATE INDEX entries_by_name ON entries (name, id);

CREATE TABLE receipts (
    entry   BIGINT NOT NULL,
    session TEXT NOT NULL,
    sent_at BIGINT NOT NULL DEFAULT 0,
    read_at BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (entry, session)
);
CREATE INDEX receipts_by_session ON receipts (session, entry);

CREATE TABLE holds (
    id        BIGINT PRIMARY KEY,
    record    BIGINT NOT NULL,
    client    TEXT NOT NULL,
    pending   BIGINT NOT NULL,
    blocking  BIGINT NOT NULL,
    reason    TEXT NOT NULL,
    held_at   BIGINT NOT NULL,
    flags     BIGINT NOT NULL,
    name      TEXT NOT NULL,
    arguments TEXT NOT NULL,
    event_id  TEXT NOT NULL,
    happened  TEXT NOT NULL,
    meta      BYTEA,
    data      BYTEA NOT NULL
);
CREATE INDEX holds_by_type ON holds (client, name, blocking, id);
CREATE INDEX holds_by_record ON holds (record);

CREATE TABLE subscriptions (
    name       TEXT NOT NULL,
    arguments  TEXT NOT NULL,
    generation BIGINT NOT NULL,
    state      BIGINT NOT NULL,
    resume     BYTEA,
    PRIMARY KEY (name, arguments)
);

CREATE TABLE leases (
    client     TEXT NOT NULL,
    name       TEXT NOT NULL,
    arguments  TEXT NOT NULL,
    live       BIGINT NOT NULL,
    since      BIGINT NOT NULL,
    expires    BIGINT NOT NULL,
    held_until BIGINT NOT NULL,
    PRIMARY KEY (client, name, arguments)
);

-- Idempotency keys of posts, and first copies of events.
CREATE TABLE seen (
    scope    TEXT NOT NULL,
    digest   BYTEA NOT NULL,
    event_id TEXT NOT NULL,
    record   BIGINT NOT NULL,
    seen_at  BIGINT NOT NULL,
    PRIMARY KEY (scope, digest)
);
CREATE INDEX seen_by_age ON seen (seen_at);

-- Monitor. The payload of a journaled event is its entry's; previews holds the others.
CREATE TABLE records (
    id        BIGINT PRIMARY KEY,
    made_at   BIGINT NOT NULL,
    client    TEXT NOT NULL,
    name      TEXT NOT NULL,
    arguments TEXT NOT NULL,
    event_id  TEXT NOT NULL,
    via       TEXT NOT NULL,
    decision  TEXT NOT NULL,
    entry     BIGINT NOT NULL,
    reason    TEXT NOT NULL,
    session   TEXT NOT NULL DEFAULT '',
    ended_at  BIGINT NOT NULL DEFAULT 0
);
-- Leaves out allowed events, so that it costs the streaming path nothing.
CREATE INDEX records_of_note ON records (decision, id) WHERE decision <> 'allowed';

CREATE TABLE previews (
    record   BIGINT PRIMARY KEY,
    original BYTEA,
    outcome  BYTEA
);

CREATE TABLE deliveries (
    id          BIGINT PRIMARY KEY,
    first_entry BIGINT NOT NULL,
    last_entry  BIGINT NOT NULL,
    form        TEXT NOT NULL,
    route       TEXT NOT NULL,
    session     TEXT NOT NULL,
    call_id     TEXT NOT NULL,
    made_at     BIGINT NOT NULL
);
CREATE INDEX deliveries_by_entry ON deliveries (last_entry);

-- The commands that EventWait gave out, and how far each has printed.
CREATE TABLE watches (
    token_hash TEXT PRIMARY KEY,
    client     TEXT NOT NULL,
    scope      BYTEA NOT NULL,
    resume     TEXT NOT NULL,
    expires    BIGINT NOT NULL
);
CREATE INDEX watches_by_client ON watches (client, expires);
CREATE INDEX watches_by_expiry ON watches (expires);

-- A hook's last posts as one JSON array, and when the hook was last used.
CREATE TABLE hook_feeds (
    hook    TEXT PRIMARY KEY,
    used_at BIGINT NOT NULL,
    posts   BYTEA NOT NULL
);

-- The posts that count towards a hook's quota, numbered so that a rolling
-- window is checked by reading one row.
CREATE TABLE hook_quotas (
    hook     TEXT NOT NULL,
    number   BIGINT NOT NULL,
    taken_at BIGINT NOT NULL,
    PRIMARY KEY (hook, number)
);

-- Wakeable sessions, as JSON.
CREATE TABLE sessions (
    journal BIGINT NOT NULL,
    id      TEXT NOT NULL,
    body    BYTEA NOT NULL,
    PRIMARY KEY (journal, id)
);

-- How far each journal's entries have been offered to its sessions.
CREATE TABLE offered (
    journal BIGINT PRIMARY KEY,
    through BIGINT NOT NULL
);

CREATE INDEX receipts_unread ON receipts (session, sent_at, entry) WHERE read_at = 0;

-- A value sealed under the database's key, by which a wrong key is recognised.
CREATE TABLE key_proof (
    id     BIGINT PRIMARY KEY,
    sealed BYTEA NOT NULL
);

-- What replicas share in place of one process's memory. Empty on SQLite.
CREATE TABLE topics (
    topic   TEXT PRIMARY KEY,
    version BIGINT NOT NULL
);

CREATE TABLE owners (
    id    BIGINT PRIMARY KEY,
    token BIGINT NOT NULL
);

-- Webhook subscriptions. terms is sealed, since it holds the URL and the secret.
CREATE TABLE callbacks (
    id           TEXT PRIMARY KEY,
    generation   TEXT NOT NULL,
    terms        BYTEA NOT NULL,
    resume       TEXT NOT NULL DEFAULT '',
    delivered_at BIGINT NOT NULL DEFAULT 0,
    failure      TEXT NOT NULL DEFAULT '',
    failed_since BIGINT NOT NULL DEFAULT 0
);

-- The person's answer for each client and callback URL. url is sealed.
CREATE TABLE callback_urls (
    id       TEXT PRIMARY KEY,
    client   TEXT NOT NULL,
    url      BYTEA NOT NULL,
    decision TEXT NOT NULL,
    asked_at BIGINT NOT NULL
);
