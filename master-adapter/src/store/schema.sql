-- The master store, format 1.

CREATE TABLE hub (
    id INTEGER NOT NULL,
    -- How far the log has been published on the UDM topic.
    topic INTEGER NOT NULL DEFAULT 0
) STRICT;

-- The fingerprint of the rules by which each type's records were settled.
CREATE TABLE rules (type TEXT PRIMARY KEY, fingerprint TEXT NOT NULL) STRICT;

CREATE TABLE acks (system TEXT PRIMARY KEY, sequence INTEGER NOT NULL, stamp INTEGER NOT NULL) STRICT;

-- What `status` shows. Nothing is decided from it.
CREATE TABLE systems (name TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;

CREATE TABLE records (id BLOB NOT NULL UNIQUE, type TEXT NOT NULL, state TEXT NOT NULL) STRICT;

CREATE TABLE links (
    type TEXT NOT NULL,
    system TEXT NOT NULL,
    native_id TEXT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (type, system, native_id)
) STRICT, WITHOUT ROWID;

-- The last record of each native ID whose link has closed, so that a deleted row's history can be asked for.
CREATE TABLE closed_links (
    type TEXT NOT NULL,
    system TEXT NOT NULL,
    native_id TEXT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (type, system, native_id)
) STRICT, WITHOUT ROWID;

-- Finds records by match key, and by the row that a reference of theirs waits for.
CREATE TABLE lookups (
    key TEXT NOT NULL,
    record BLOB NOT NULL,
    type TEXT NOT NULL,
    PRIMARY KEY (key, record)
) STRICT, WITHOUT ROWID;

-- Every claim, and what the feeds and the UDM topic are read from.
CREATE TABLE log (
    number INTEGER PRIMARY KEY,
    stamp INTEGER NOT NULL,
    record BLOB NOT NULL,
    type TEXT NOT NULL,
    audience TEXT NOT NULL,
    result TEXT NOT NULL,
    entry TEXT NOT NULL
) STRICT;

CREATE TABLE problems (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    system TEXT NOT NULL,
    type TEXT NOT NULL,
    subject TEXT NOT NULL,
    record BLOB,
    problem TEXT NOT NULL
) STRICT;
CREATE INDEX problems_by_subject ON problems (system, type, subject);

-- `system` is set where the command is for that system's adapter.
CREATE TABLE commands (id INTEGER PRIMARY KEY AUTOINCREMENT, system TEXT, command TEXT NOT NULL) STRICT;
