CREATE TABLE records (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    -- The last write, in microseconds since 1970.
    stored INTEGER NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (kind, id, owner)
) STRICT;

CREATE INDEX records_by_owner ON records (kind, owner);
