//! One connection to the audit database.

use std::fs;
use std::path::PathBuf;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension};

use super::signing::Signer;
use super::{AuditError, reserve};
use crate::database::{self, Schema};
use crate::{Home, StorageError};

/// A process that finds the database closed reads the whole write-ahead log, and emptying that
/// takes several flushes to disk. At this size about one short run in fifteen empties it.
const MAX_IDLE_WAL_BYTES: u64 = 1024 * 1024;

const SCHEMA: Schema = Schema {
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
    configure: |connection| {
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // A commit reaches the kernel but does not wait for the disk. A power cut can then lose
        // the newest commits, but cannot corrupt the database, as it could with OFF.
        connection.execute_batch("PRAGMA synchronous = NORMAL")
    },
};

pub(super) struct Log {
    pub home: Home,
    pub path: PathBuf,
    pub connection: Connection,
}

/// Opening takes two milliseconds, which a launch can spend on something else.
pub struct OpeningLog {
    home: Home,
    thread: Option<JoinHandle<Option<Log>>>,
}

impl OpeningLog {
    /// Creates nothing, since the launch may yet be refused.
    pub fn start(home: &Home) -> Self {
        let theirs = home.clone();
        let thread = Builder::new().spawn(move || Log::open(&theirs).ok().flatten());
        Self { home: home.clone(), thread: thread.ok() }
    }

    /// For a caller with nothing else to do.
    pub(super) fn unstarted(home: &Home) -> Self {
        Self { home: home.clone(), thread: None }
    }

    /// After any failure it tries again here, which gives the error.
    pub(super) fn finish(self) -> Result<Log, StorageError> {
        let opened = self.thread.and_then(|thread| thread.join().ok().flatten());
        opened.map_or_else(|| Log::open_or_create(&self.home), Ok)
    }
}

impl Log {
    /// `None` when nothing was ever recorded; then nothing is created.
    pub fn open(home: &Home) -> Result<Option<Self>, StorageError> {
        let path = Self::path(home);
        Ok(SCHEMA.open(&path)?.map(|connection| Self { home: home.clone(), path, connection }))
    }

    pub fn open_or_create(home: &Home) -> Result<Self, StorageError> {
        let path = Self::path(home);
        Ok(Self { home: home.clone(), connection: SCHEMA.open_or_create(&path)?, path })
    }

    pub fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StorageError> {
        query(&self.connection).map_err(StorageError::database(&self.path))
    }

    /// Runs `work` as the only writer, and keeps all of it or none.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T, AuditError>) -> Result<T, AuditError> {
        self.transaction("BEGIN IMMEDIATE", work)
    }

    /// Runs `work` on one unchanging view of the log.
    pub fn snapshot<T, E: From<StorageError>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.transaction("BEGIN", work)
    }

    /// The key that has signed this log, or `None` while nothing is signed.
    pub fn signer(&self) -> Result<Option<Signer>, AuditError> {
        let known: Option<Vec<u8>> = self.read(|connection| {
            connection.query_row("SELECT public_key FROM signer", [], |row| row.get(0)).optional()
        })?;
        let Some(known) = known else { return Ok(None) };
        match Signer::read(&self.home)? {
            Some(signer) if known == signer.public_key().0 => Ok(Some(signer)),
            _ => Err(AuditError::SigningKeyLost(Signer::path(&self.home))),
        }
    }

    /// Call it inside `write`.
    pub fn signer_or_adopt(&self) -> Result<Signer, AuditError> {
        if let Some(signer) = self.signer()? {
            return Ok(signer);
        }
        let signer = Signer::read_or_create(&self.home)?;
        let key = signer.public_key().0;
        self.read(|connection| connection.execute("INSERT INTO signer VALUES (?)", [key]))?;
        Ok(signer)
    }

    /// Trims the write-ahead log to keep the next start quick. That is best effort: it waits
    /// for nobody, and a later run tries again.
    pub fn close(self) {
        let wal = fs::metadata(self.path.with_extension("db-wal"));
        if wal.is_ok_and(|wal| wal.len() > MAX_IDLE_WAL_BYTES) {
            reserve::keep(&self.home);
            let _ = self.connection.busy_timeout(Duration::ZERO).and_then(|()| self.restart_wal());
        }
    }

    fn restart_wal(&self) -> rusqlite::Result<()> {
        if database::empty_wal(&self.connection)? {
            // The first commit to an empty log flushes its header. Spare the next start that.
            let transaction = self.connection.unchecked_transaction()?;
            transaction.pragma_update(None, "user_version", database::version(&transaction)?)?;
            transaction.commit()?;
        }
        Ok(())
    }

    fn transaction<T, E: From<StorageError>>(
        &self,
        begin: &str,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let execute = |sql| self.read(|connection| connection.prepare_cached(sql)?.execute([]));
        execute(begin)?;
        let outcome = work().and_then(|value| Ok(execute("COMMIT").map(|_| value)?));
        // After some errors SQLite has already rolled back.
        if !self.connection.is_autocommit() {
            let _ = execute("ROLLBACK");
        }
        outcome
    }

    fn path(home: &Home) -> PathBuf {
        home.state_dir().join("audit.db")
    }
}
