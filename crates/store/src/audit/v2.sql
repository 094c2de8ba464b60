-- Partial, so that a request does not pay for it.
CREATE INDEX events_by_kind ON events (kind) WHERE kind <> 'http';
