//! What the HTTP API keeps for each owner: JSON records, by kind and id.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{self, Schema, now};
use crate::{Home, StorageError};

type Result<T> = std::result::Result<T, StorageError>;

const SCHEMA: Schema = Schema {
    migrations: &[include_str!("v1.sql")],
    configure: |connection| connection.pragma_update(None, "cache_size", -CACHE_KIB),
};
/// For each connection. SQLite's own 2 MB would fill with ended sandboxes, which nobody reads.
const CACHE_KIB: i32 = 128;
const INSERT: &str = "INSERT INTO records (kind, owner, id, stored, json) VALUES (?, ?, ?, ?, ?)";
const REPLACE: &str = "ON CONFLICT DO UPDATE SET stored = excluded.stored, json = excluded.json";

/// Each write is whole or absent after a crash. Several processes may have it open.
pub struct ServerStore {
    path: PathBuf,
    /// Of its own, so that a read never waits for the disk behind a write.
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
}

/// What a write must survive.
#[derive(Clone, Copy)]
enum Survives {
    PowerCut,
    Kill,
}

impl ServerStore {
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.state_dir().join("server.db");
        let connect = || SCHEMA.open_or_create(&path).map(Mutex::new);
        Ok(Self { writer: connect()?, reader: connect()?, path })
    }

    /// Adds a record, or replaces it in its place.
    pub fn put(&self, kind: &str, owner: &str, id: &str, value: &impl Serialize) -> Result<()> {
        self.store(Survives::PowerCut, REPLACE, [kind, owner, id], value).map(drop)
    }

    /// As [`Self::put`], without waiting for the disk: a power cut may undo it.
    pub fn put_quickly(
        &self,
        kind: &str,
        owner: &str,
        id: &str,
        value: &impl Serialize,
    ) -> Result<()> {
        self.store(Survives::Kill, REPLACE, [kind, owner, id], value).map(drop)
    }

    /// False, and nothing changes, if the record exists.
    pub fn insert(
        &self,
        kind: &str,
        owner: &str,
        id: &str,
        value: &impl Serialize,
    ) -> Result<bool> {
        self.store(Survives::PowerCut, "ON CONFLICT DO NOTHING", [kind, owner, id], value)
    }

    pub fn get<T: DeserializeOwned>(&self, kind: &str, owner: &str, id: &str) -> Result<Option<T>> {
        Ok(self.select("kind = ? AND owner = ? AND id = ?", [kind, owner, id])?.pop())
    }

    /// Whoever owns it.
    pub fn find<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<T>> {
        Ok(self.select("kind = ? AND id = ?", [kind, id])?.pop())
    }

    /// Oldest first.
    pub fn list<T: DeserializeOwned>(&self, kind: &str, owner: &str) -> Result<Vec<T>> {
        self.select("kind = ? AND owner = ?", [kind, owner])
    }

    /// Every owner's, oldest first.
    pub fn list_all<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>> {
        self.select("kind = ?", [kind])
    }

    /// False if there was none.
    pub fn remove(&self, kind: &str, owner: &str, id: &str) -> Result<bool> {
        let sql = "DELETE FROM records WHERE kind = ? AND owner = ? AND id = ?";
        self.execute(Survives::PowerCut, sql, [kind, owner, id])
    }

    /// Removes those that have not been written for `age`, and gives their space back.
    pub fn expire(&self, kind: &str, age: Duration) -> Result<()> {
        let before = now().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
        let sql = "DELETE FROM records WHERE kind = ? AND stored < ?";
        if !self.execute(Survives::Kill, sql, params![kind, before])? {
            return Ok(());
        }
        let connection = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        connection
            .pragma(None, "incremental_vacuum", 0, |_| Ok(()))
            .and_then(|()| database::empty_wal(&connection).map(drop))
            .map_err(StorageError::database(&self.path))
    }

    fn store(
        &self,
        survives: Survives,
        on_conflict: &str,
        [kind, owner, id]: [&str; 3],
        value: &impl Serialize,
    ) -> Result<bool> {
        let json = serde_json::to_string(value).map_err(|_| self.malformed())?;
        let sql = format!("{INSERT} {on_conflict}");
        self.execute(survives, &sql, params![kind, owner, id, now(), json])
    }

    fn execute(&self, survives: Survives, sql: &str, values: impl Params) -> Result<bool> {
        let connection = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let level = match survives {
            Survives::PowerCut => "PRAGMA synchronous = FULL",
            Survives::Kill => "PRAGMA synchronous = NORMAL",
        };
        let changed = connection
            .execute_batch(level)
            .and_then(|()| connection.prepare_cached(sql)?.execute(values));
        changed.map(|rows| rows > 0).map_err(StorageError::database(&self.path))
    }

    fn select<T: DeserializeOwned>(&self, condition: &str, values: impl Params) -> Result<Vec<T>> {
        let sql = format!("SELECT json FROM records WHERE {condition} ORDER BY number");
        let read = || -> rusqlite::Result<Vec<String>> {
            let connection = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
            connection.prepare_cached(&sql)?.query_map(values, |row| row.get(0))?.collect()
        };
        let rows = read().map_err(StorageError::database(&self.path))?;
        rows.iter().map(|json| serde_json::from_str(json).map_err(|_| self.malformed())).collect()
    }

    fn malformed(&self) -> StorageError {
        StorageError::Malformed { path: self.path.clone(), expected: "the API's database" }
    }
}
