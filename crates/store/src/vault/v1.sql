CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    key_id BLOB NOT NULL,
    -- The nonce, the ciphertext and the tag.
    sealed BLOB NOT NULL,
    created INTEGER NOT NULL,
    updated INTEGER NOT NULL
) STRICT;

CREATE TABLE last_change (time INTEGER NOT NULL) STRICT;
INSERT INTO last_change VALUES (0);
