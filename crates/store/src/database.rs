//! Opening and migrating the SQLite databases.

use std::path::Path;
use std::thread;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::{StorageError, files};

/// SQLite's own back-off grows to 100 ms, and a commit takes well under one.
const BUSY_PAUSE: Duration = Duration::from_micros(200);
/// With `BUSY_PAUSE`, a wait of at least ten seconds for another process's transaction.
const MAX_BUSY_PAUSES: i32 = 50_000;

pub(crate) struct Schema {
    /// Script `n` takes the database from version `n` to `n + 1`. Released ones never change.
    pub migrations: &'static [&'static str],
    /// Applied to each connection.
    pub configure: fn(&Connection) -> rusqlite::Result<()>,
}

impl Schema {
    /// `None` when there is no database; then nothing is created.
    pub fn open(&self, path: &Path) -> Result<Option<Connection>, StorageError> {
        files::identity(path)?.map(|_| self.connect(path)).transpose()
    }

    pub fn open_or_create(&self, path: &Path) -> Result<Connection, StorageError> {
        if files::identity(path)?.is_none() {
            let _setup = files::lock_for_setup(path)?;
            if files::identity(path)?.is_none() {
                // SQLite would make it 0644. Its -wal and -shm files copy this file's mode.
                files::write_durably(path, b"")?;
            }
        }
        self.connect(path)
    }

    fn connect(&self, path: &Path) -> Result<Connection, StorageError> {
        let failed = StorageError::database(path);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(path, flags).map_err(failed)?;
        wait_when_busy(&mut connection).map_err(failed)?;
        (self.configure)(&connection).map_err(failed)?;
        let supported = self.migrations.len() as u32;
        let mut found = version(&connection).map_err(failed)?;
        if found < supported {
            use_wal(&connection, path)?;
            found = self.migrate(&mut connection).map_err(failed)?;
        }
        if found > supported {
            return Err(StorageError::NewerFormat { path: path.to_owned(), found, supported });
        }
        Ok(connection)
    }

    /// Returns the version reached.
    fn migrate(&self, connection: &mut Connection) -> rusqlite::Result<u32> {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut reached = version(&transaction)?;
        for script in self.migrations.iter().skip(reached as usize) {
            transaction.execute_batch(script)?;
            reached += 1;
            transaction.pragma_update(None, "user_version", reached)?;
        }
        transaction.commit()?;
        Ok(reached)
    }
}

/// Takes the setup lock, because a change of journal mode can fail instead of waiting for a rival.
/// It never waits for a transaction meanwhile: one that makes a key may be waiting for the lock.
fn use_wal(connection: &Connection, path: &Path) -> Result<(), StorageError> {
    let _setup = files::lock_for_setup(path)?;
    let switch = || {
        // Reading the version first shows this connection a switch that a rival has made.
        let is_new = version(connection)? == 0;
        let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        if is_new && mode != "wal" {
            // Lets a prune give space back in short steps. It must be set before the first write.
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
        }
        Ok(())
    };
    switch().map_err(StorageError::database(path))
}

fn wait_when_busy(connection: &mut Connection) -> rusqlite::Result<()> {
    connection.busy_handler(Some(|pauses| {
        thread::sleep(BUSY_PAUSE);
        pauses < MAX_BUSY_PAUSES
    }))
}

/// Moves the write-ahead log into the database and empties it. False if it was in use.
pub(crate) fn empty_wal(connection: &Connection) -> rusqlite::Result<bool> {
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| Ok(!row.get::<_, bool>(0)?))
}

pub(crate) fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Times are stored as microseconds since the Unix epoch.
pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// An impossible time, which only tampering stores, is shown as the epoch.
pub(crate) fn timestamp(microseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(microseconds).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATE: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (7);";

    fn schema(migrations: &'static [&'static str]) -> Schema {
        Schema { migrations, configure: |_| Ok(()) }
    }

    #[test]
    fn an_old_database_is_migrated_and_a_newer_one_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("t.db");
        schema(&[CREATE]).open_or_create(&path).unwrap();

        let second = schema(&[CREATE, "ALTER TABLE t ADD b DEFAULT 1"]);
        let connection = second.open(&path).unwrap().unwrap();
        assert_eq!(connection.query_row("SELECT a + b FROM t", [], |row| row.get(0)), Ok(8));

        let refusal = schema(&[CREATE]).open(&path).unwrap_err();
        assert!(matches!(refusal, StorageError::NewerFormat { found: 2, supported: 1, .. }));
    }

    #[test]
    fn a_failed_migration_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("t.db");
        schema(&[CREATE]).open_or_create(&path).unwrap();
        schema(&[CREATE, "DELETE FROM t", "not SQL"]).open(&path).unwrap_err();

        let connection = schema(&[CREATE]).open(&path).unwrap().unwrap();
        assert_eq!(connection.query_row("SELECT a FROM t", [], |row| row.get(0)), Ok(7));
    }
}
