-- The master store, format 1. It is written for SQLite; on PostgreSQL only the names of the types differ.

-- The hub's ID, the last IDs given out, and running counts.
CREATE TABLE numbers (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT;

-- The fingerprint of the rules by which each type's records were settled.
CREATE TABLE rules (type TEXT PRIMARY KEY, fingerprint TEXT NOT NULL) STRICT;

CREATE TABLE acks (system TEXT PRIMARY KEY, sequence INTEGER NOT NULL, stamp INTEGER NOT NULL) STRICT;

-- How each system stands.
CREATE TABLE systems (name TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;

-- How far the log has been published to each subscriber. The live topic's name is empty.
CREATE TABLE cursors (name TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;

-- `place` is the offset of the record's first log entry.
CREATE TABLE records (
    place INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    type TEXT NOT NULL,
    state TEXT NOT NULL
) STRICT;

CREATE INDEX records_by_type ON records (type, place);

CREATE TABLE links (
    type TEXT NOT NULL,
    system TEXT NOT NULL,
    native_id TEXT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (type, system, native_id)
) STRICT, WITHOUT ROWID;

-- The last record of each native ID whose link has closed, by its hash, so that a deleted row's history can be asked for.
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

-- When each record's reservations next need looking at.
CREATE TABLE alarms (record BLOB PRIMARY KEY, time INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE INDEX alarms_by_time ON alarms (time);

-- Every claim, and what the feeds and the UDM topic are read from.
CREATE TABLE log (
    number INTEGER PRIMARY KEY,
    stamp INTEGER NOT NULL,
    time INTEGER NOT NULL,
    record BLOB NOT NULL,
    type TEXT NOT NULL,
    audience TEXT NOT NULL,
    result TEXT NOT NULL,
    entry TEXT NOT NULL
) STRICT;

-- The Result of each request with an `id`, for a repeat of it.
CREATE TABLE results (
    system TEXT NOT NULL,
    id TEXT NOT NULL,
    time INTEGER NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (system, id)
) STRICT, WITHOUT ROWID;

CREATE INDEX results_by_time ON results (time);

-- `body` is the document of a problem that has one, and `time` is when that arrived.
CREATE TABLE problems (
    id INTEGER PRIMARY KEY,
    system TEXT NOT NULL,
    type TEXT NOT NULL,
    subject TEXT NOT NULL,
    record BLOB,
    kind TEXT NOT NULL,
    problem TEXT NOT NULL,
    time INTEGER,
    body BLOB
) STRICT;

CREATE INDEX problems_by_subject ON problems (system, type, subject);

CREATE INDEX problems_by_cause ON problems (kind, system, type, id);

-- `runner` is the system whose adapter is to carry it out, `master`, or empty once `command` holds the reply.
CREATE TABLE commands (id INTEGER PRIMARY KEY, runner TEXT NOT NULL, command TEXT NOT NULL) STRICT;

CREATE INDEX commands_by_runner ON commands (runner, id);
