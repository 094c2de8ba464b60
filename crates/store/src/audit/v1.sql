-- Times are microseconds since the Unix epoch.

CREATE TABLE signer (public_key BLOB NOT NULL) STRICT;

-- Numbers are signed and never reused, so a removed sandbox leaves a gap.
CREATE TABLE sandboxes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    pid INTEGER NOT NULL,
    backend TEXT NOT NULL,
    workspace TEXT,
    command TEXT NOT NULL,
    started INTEGER NOT NULL
) STRICT;

CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    sandbox INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    time INTEGER NOT NULL,
    kind TEXT NOT NULL,
    verdict TEXT NOT NULL,
    rule TEXT NOT NULL,
    host TEXT,
    port INTEGER,
    method TEXT,
    path TEXT,
    detail TEXT,
    hash BLOB NOT NULL
) STRICT;
CREATE INDEX events_by_sandbox ON events (sandbox);
-- Partial, so that an allowed request does not pay for it.
CREATE INDEX events_by_verdict ON events (verdict) WHERE verdict <> 'allow';

CREATE TABLE checkpoints (
    sandbox INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    kind TEXT NOT NULL,
    time INTEGER NOT NULL,
    hash BLOB NOT NULL,
    signature BLOB NOT NULL,
    PRIMARY KEY (sandbox, seq, kind)
) STRICT, WITHOUT ROWID;

CREATE TABLE prunings (
    time INTEGER NOT NULL,
    -- A JSON array of [first, last] ranges of sandbox numbers.
    sandboxes TEXT NOT NULL,
    signature BLOB NOT NULL
) STRICT;
