-- From format 1 to format 2. Records, claims, problems and commands gain keys and kinds too, which need no rewriting.

-- The first loads whose rows may be doubles of records that the hub has already.
CREATE TABLE loads (system TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;
