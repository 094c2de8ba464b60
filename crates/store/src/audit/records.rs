//! The log's rows as they are stored and exported, and what each hash covers.
//!
//! Fields keep their stored types, so that a tampered row can still be read and named.

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use super::number_set::NumberSet;
use super::signing::{Fields, Hash, PublicKey, Signer};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SandboxRow {
    pub number: i64,
    pub id: String,
    pub name: String,
    pub pid: i64,
    pub backend: String,
    pub workspace: Option<String>,
    /// A JSON array.
    pub command: String,
    pub started: i64,
}

impl SandboxRow {
    pub fn read(connection: &Connection, number: i64) -> rusqlite::Result<Option<Self>> {
        let sql = "SELECT id, name, pid, backend, workspace, command, started \
                   FROM sandboxes WHERE number = ?";
        let sandbox = |row: &Row| {
            Ok(Self {
                number,
                id: text(row, 0)?,
                name: text(row, 1)?,
                pid: row.get(2)?,
                backend: text(row, 3)?,
                workspace: optional_text(row, 4)?,
                command: text(row, 5)?,
                started: row.get(6)?,
            })
        };
        connection.prepare_cached(sql)?.query_row([number], sandbox).optional()
    }

    /// Stores the row under the next number, and takes that number.
    pub fn insert(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let Self { id, name, pid, backend, workspace, command, started, .. } = &*self;
        connection.execute(
            "INSERT INTO sandboxes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            params![id, name, pid, backend, workspace, command, started],
        )?;
        self.number = connection.last_insert_rowid();
        Ok(())
    }

    /// The chain's first link.
    pub fn hash(&self) -> Hash {
        Fields::new("stockade sandbox v1")
            .number(self.number)
            .bytes(&self.id)
            .bytes(&self.name)
            .number(self.pid)
            .bytes(&self.backend)
            .optional(self.workspace.as_ref())
            .bytes(&self.command)
            .number(self.started)
            .finish()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct EventRow {
    pub seq: i64,
    pub time: i64,
    pub kind: String,
    pub verdict: String,
    pub rule: String,
    pub host: Option<String>,
    pub port: Option<i64>,
    pub method: Option<String>,
    pub path: Option<String>,
    /// A JSON object.
    pub detail: Option<String>,
    #[serde(with = "hex")]
    pub hash: Vec<u8>,
}

impl EventRow {
    /// In the order that `from_row` reads.
    pub const COLUMNS: &str =
        "seq, time, kind, verdict, rule, host, port, method, path, detail, hash";

    pub fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            seq: row.get(0)?,
            time: row.get(1)?,
            kind: text(row, 2)?,
            verdict: text(row, 3)?,
            rule: text(row, 4)?,
            host: optional_text(row, 5)?,
            port: row.get(6)?,
            method: optional_text(row, 7)?,
            path: optional_text(row, 8)?,
            detail: optional_text(row, 9)?,
            hash: row.get(10)?,
        })
    }

    pub fn last(connection: &Connection, sandbox: i64) -> rusqlite::Result<Option<Self>> {
        let columns = Self::COLUMNS;
        let sql = format!("SELECT {columns} FROM events WHERE sandbox = ? ORDER BY position DESC");
        connection.prepare_cached(&sql)?.query_row([sandbox], Self::from_row).optional()
    }

    pub fn insert(&self, connection: &Connection, sandbox: i64) -> rusqlite::Result<()> {
        let Self { seq, time, kind, verdict, rule, host, port, method, path, detail, hash } = self;
        connection
            .prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![
                sandbox, seq, time, kind, verdict, rule, host, port, method, path, detail, hash
            ])
            .map(drop)
    }

    /// The hash that this event has as number `seq`, following the link `previous`.
    pub fn hash_at(&self, seq: i64, previous: &Hash) -> Hash {
        Fields::new("stockade event v1")
            .bytes(previous)
            .number(seq)
            .number(self.time)
            .bytes(&self.kind)
            .bytes(&self.verdict)
            .bytes(&self.rule)
            .optional(self.host.as_ref())
            .optional(self.port.map(i64::to_be_bytes))
            .optional(self.method.as_ref())
            .optional(self.path.as_ref())
            .optional(self.detail.as_ref())
            .finish()
    }
}

/// A signature over a chain's head, and so over the sandbox record and every event up to `seq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub seq: i64,
    pub kind: String,
    pub time: i64,
    #[serde(with = "hex")]
    pub hash: Vec<u8>,
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
}

impl Checkpoint {
    pub const START: &str = "start";
    pub const PROGRESS: &str = "progress";
    /// Ends the chain; signed by the run itself.
    pub const SEAL: &str = "seal";
    /// Ends the chain; signed by the later run that found it dead.
    pub const CRASH: &str = "crash";

    pub fn sign(signer: &Signer, kind: &str, seq: i64, hash: &[u8], time: i64) -> Self {
        let unsigned =
            Self { seq, kind: kind.to_owned(), time, hash: hash.to_vec(), signature: Vec::new() };
        Self { signature: signer.sign(&unsigned.statement()), ..unsigned }
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.signed(&self.statement(), &self.signature)
    }

    pub fn ending(connection: &Connection, sandbox: i64) -> rusqlite::Result<Option<Self>> {
        let sql = "SELECT seq, kind, time, hash, signature FROM checkpoints \
                   WHERE sandbox = ? AND kind IN ('seal', 'crash') ORDER BY seq DESC";
        connection.prepare_cached(sql)?.query_row([sandbox], Self::from_row).optional()
    }

    pub fn insert(&self, connection: &Connection, sandbox: i64) -> rusqlite::Result<()> {
        connection
            .prepare_cached("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)")?
            .execute(params![sandbox, self.seq, self.kind, self.time, self.hash, self.signature])
            .map(drop)
    }

    pub fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            seq: row.get(0)?,
            kind: text(row, 1)?,
            time: row.get(2)?,
            hash: row.get(3)?,
            signature: row.get(4)?,
        })
    }

    fn statement(&self) -> Hash {
        Fields::new("stockade checkpoint v1")
            .bytes(&self.kind)
            .number(self.seq)
            .number(self.time)
            .bytes(&self.hash)
            .finish()
    }
}

/// The trace that a prune leaves: it accounts for the numbers of the sandboxes that it removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pruning {
    pub time: i64,
    /// A JSON array of `[first, last]` pairs.
    pub sandboxes: String,
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
}

impl Pruning {
    pub fn sign(signer: &Signer, numbers: &NumberSet, time: i64) -> Self {
        let sandboxes = serde_json::json!(numbers.ranges().collect::<Vec<_>>()).to_string();
        let unsigned = Self { time, sandboxes, signature: Vec::new() };
        Self { signature: signer.sign(&unsigned.statement()), ..unsigned }
    }

    /// `None` unless `key` signed it.
    pub fn ranges(&self, key: &PublicKey) -> Option<Vec<(i64, i64)>> {
        let signed = key.signed(&self.statement(), &self.signature);
        serde_json::from_str(&self.sandboxes).ok().filter(|_| signed)
    }

    pub fn all(connection: &Connection) -> rusqlite::Result<Vec<Self>> {
        let pruning = |row: &Row| {
            Ok(Self { time: row.get(0)?, sandboxes: text(row, 1)?, signature: row.get(2)? })
        };
        let sql = "SELECT time, sandboxes, signature FROM prunings ORDER BY rowid";
        connection.prepare(sql)?.query_map([], pruning)?.collect()
    }

    pub fn insert(&self, connection: &Connection) -> rusqlite::Result<()> {
        let values = params![self.time, self.sandboxes, self.signature];
        connection.execute("INSERT INTO prunings VALUES (?, ?, ?)", values).map(drop)
    }

    fn statement(&self) -> Hash {
        Fields::new("stockade pruning v1").number(self.time).bytes(&self.sandboxes).finish()
    }
}

pub(super) fn text(row: &Row, column: usize) -> rusqlite::Result<String> {
    Ok(optional_text(row, column)?.unwrap_or_default())
}

fn optional_text(row: &Row, column: usize) -> rusqlite::Result<Option<String>> {
    let bytes = row.get_ref(column)?.as_bytes_or_null()?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}
