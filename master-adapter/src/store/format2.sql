-- From format 1 to format 2. Records, claims, problems and commands gain keys and kinds too, which need no rewriting.

-- The first loads whose rows may be doubles of records that the hub has already.
CREATE TABLE loads (system TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;

-- Those that have ended, and whose records are still being sent to the other systems.
CREATE TABLE rollouts (number INTEGER PRIMARY KEY, state TEXT NOT NULL) STRICT;

-- A record or a log entry is packed when it is written. Until then `packed` is NULL, and its JSON is that of format 1.
-- After that `state` has only the fields that few records have, and `entry` is empty.
ALTER TABLE records ADD COLUMN packed BLOB;

ALTER TABLE log ADD COLUMN packed BLOB;

-- The names that numbers stand for in what is packed.
CREATE TABLE name_lists (id INTEGER PRIMARY KEY, names TEXT NOT NULL) STRICT;
