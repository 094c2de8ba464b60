//! The audit log, the vault and sandbox records, in SQLite.
