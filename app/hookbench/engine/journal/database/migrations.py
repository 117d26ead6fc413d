"""The journal's schema. `MIGRATIONS` is append-only, because users' databases have run it."""

APPLICATION_ID = int.from_bytes(b"HkBn")

M001_INITIAL_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};

CREATE TABLE conversations (
    id      TEXT PRIMARY KEY,
    title   TEXT NOT NULL,
    subject TEXT NOT NULL,  -- The directory of the prompt function that it ran, or '' for a chat.
    setup   TEXT NOT NULL,
    origin  TEXT NOT NULL DEFAULT '',  -- The first and last line of an imported file.
    head    TEXT NOT NULL DEFAULT '',
    running INTEGER NOT NULL DEFAULT 0,
    turns   INTEGER NOT NULL DEFAULT 0,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    named   INTEGER NOT NULL DEFAULT 0,
    pin     INTEGER NOT NULL DEFAULT 0,
    discarded INTEGER NOT NULL DEFAULT 0,  -- Soft-deleted.
    erasing INTEGER NOT NULL DEFAULT 0  -- Permanent deletion has started.
);
CREATE INDEX conversations_by_time ON conversations (subject, updated);
CREATE INDEX conversations_discarded ON conversations (id) WHERE discarded;

-- The hash chain. Entries reference messages, arguments and results by the hashes of their bodies.
CREATE TABLE entries (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq          INTEGER NOT NULL,
    kind         TEXT NOT NULL,
    data         TEXT NOT NULL,
    hash         TEXT NOT NULL,
    UNIQUE (conversation, seq)
);

CREATE TABLE bodies (
    id           INTEGER PRIMARY KEY,  -- Unlike a bare rowid, it survives VACUUM.
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    hash         TEXT NOT NULL,
    json         TEXT NOT NULL,
    UNIQUE (conversation, hash)
);

-- The message tree, as an index into the entries.
CREATE TABLE messages (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    id           TEXT NOT NULL,
    parent       TEXT NOT NULL,
    role         TEXT NOT NULL,
    seq          INTEGER NOT NULL,
    PRIMARY KEY (conversation, id)
) WITHOUT ROWID;
CREATE INDEX messages_by_parent ON messages (conversation, parent, seq);

-- The search index, built from the entries. Its tables have no column named `conversation`, so a
-- salvage skips them and they are rebuilt.
CREATE TABLE searched (
    chat TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    seq  INTEGER NOT NULL  -- The last indexed entry.
) WITHOUT ROWID;
CREATE TABLE passages (
    id   INTEGER PRIMARY KEY,  -- The rowid in `words`, which is contentless.
    chat TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq  INTEGER NOT NULL
);
CREATE INDEX passages_by_chat ON passages (chat);
CREATE VIRTUAL TABLE words USING fts5 (
    text, content = '', columnsize = 0, tokenize = 'unicode61 remove_diacritics 2'
);

CREATE TABLE grants (
    id           TEXT PRIMARY KEY,
    conversation TEXT REFERENCES conversations ON DELETE CASCADE,  -- NULL: all conversations.
    data         TEXT NOT NULL
);
"""

MIGRATIONS = (M001_INITIAL_SCHEMA,)
