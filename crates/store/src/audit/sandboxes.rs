//! The records of sandboxes, running and past.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::liveness::{Liveness, LockFile};
use super::log::Log;
use super::records::{Checkpoint, EventRow, SandboxRow, text};
use super::{AuditError, names};
use crate::database::timestamp;
use crate::{Home, StorageError};

#[derive(Clone, Debug, Serialize)]
pub struct SandboxRecord {
    pub id: String,
    pub name: String,
    /// The supervisor's.
    pub pid: u32,
    pub backend: String,
    pub workspace: Option<PathBuf>,
    pub command: Vec<String>,
    pub started: Timestamp,
    /// For a crashed run, the time of its last event.
    pub ended: Option<Timestamp>,
    pub state: SandboxState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxState {
    Running,
    Ended,
    Crashed,
}

impl fmt::Display for SandboxState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Running => "running",
            Self::Ended => "ended",
            Self::Crashed => "crashed",
        })
    }
}

/// The running sandboxes, or `all` that are on record, oldest first.
pub fn list(home: &Home, all: bool) -> Result<Vec<SandboxRecord>, AuditError> {
    let Some(log) = Log::open(home)? else { return Ok(Vec::new()) };
    let mut numbers = match all {
        true => numbers(&log)?,
        false => LockFile::list(home)?.iter().map(|lock| lock.number).collect(),
    };
    numbers.sort_unstable();
    numbers.dedup();
    let mut records = Vec::new();
    for number in numbers {
        records.extend(describe(&log, number)?.filter(|record| {
            record.name != names::OPERATOR && (all || record.state == SandboxState::Running)
        }));
    }
    Ok(records)
}

/// The ids of the sandboxes that are running, or have crashed since a chain was last begun. It
/// reads one folder, so a launch can afford it however many there are.
pub fn unended_ids(home: &Home) -> Result<HashSet<String>, AuditError> {
    Ok(LockFile::list(home)?.into_iter().map(|lock| lock.id).collect())
}

/// The running sandbox with this name or id.
pub fn find_running(home: &Home, name: &str) -> Result<Option<SandboxRecord>, AuditError> {
    Ok(list(home, false)?.into_iter().find(|record| record.name == name || record.id == name))
}

/// The run with this id, or the newest with this name.
pub fn find(home: &Home, name: &str) -> Result<Option<SandboxRecord>, AuditError> {
    let Some(log) = Log::open(home)?.filter(|_| name != names::OPERATOR) else { return Ok(None) };
    let number = match numbers_named(&log, name) {
        Err(AuditError::UnknownSandbox(_)) => None,
        numbers => numbers?.pop(),
    };
    Ok(number.map(|number| describe(&log, number)).transpose()?.flatten())
}

/// Up to `limit` runs whose name and back end `is_wanted` accepts, newest first.
pub fn newest(
    home: &Home,
    limit: usize,
    is_wanted: impl Fn(&str, &str) -> bool,
) -> Result<Vec<SandboxRecord>, AuditError> {
    let Some(log) = Log::open(home)? else { return Ok(Vec::new()) };
    let numbers: Vec<i64> = log.read(|connection| {
        let sql =
            "SELECT number, name, backend FROM sandboxes WHERE name <> ? ORDER BY number DESC";
        let mut statement = connection.prepare(sql)?;
        let rows = statement.query_map([names::OPERATOR], |row| {
            is_wanted(&text(row, 1)?, &text(row, 2)?).then(|| row.get(0)).transpose()
        })?;
        rows.filter_map(Result::transpose).take(limit).collect()
    })?;
    let records = numbers.into_iter().filter_map(|number| describe(&log, number).transpose());
    Ok(records.collect::<Result<_, _>>()?)
}

pub(super) fn numbers(log: &Log) -> Result<Vec<i64>, StorageError> {
    log.read(|connection| {
        let mut statement = connection.prepare("SELECT number FROM sandboxes ORDER BY number")?;
        statement.query_map([], |row| row.get(0))?.collect()
    })
}

/// Every run with this name, or the one with this id.
pub(super) fn numbers_named(log: &Log, name: &str) -> Result<Vec<i64>, AuditError> {
    let numbers: Vec<i64> = log.read(|connection| {
        let sql = "SELECT number FROM sandboxes WHERE ? IN (name, id) ORDER BY number";
        connection.prepare(sql)?.query_map([name], |row| row.get(0))?.collect()
    })?;
    if numbers.is_empty() {
        return Err(AuditError::UnknownSandbox(name.to_owned()));
    }
    Ok(numbers)
}

pub(super) fn describe(log: &Log, number: i64) -> Result<Option<SandboxRecord>, StorageError> {
    let Some(row) = log.read(|connection| SandboxRow::read(connection, number))? else {
        return Ok(None);
    };
    // The lock first: a run lets go of it only after its seal is stored.
    let alive = LockFile::of(&log.home, &row).probe()? == Liveness::Held;
    let (state, ended) = match log.read(|connection| Checkpoint::ending(connection, number))? {
        Some(end) if end.kind == Checkpoint::SEAL => (SandboxState::Ended, Some(end.time)),
        Some(end) => (SandboxState::Crashed, Some(end.time)),
        None if alive => (SandboxState::Running, None),
        None => {
            let last = log.read(|connection| EventRow::last(connection, number))?;
            (SandboxState::Crashed, Some(last.map_or(row.started, |event| event.time)))
        }
    };
    Ok(Some(SandboxRecord {
        id: row.id,
        name: row.name,
        pid: row.pid.try_into().unwrap_or_default(),
        backend: row.backend,
        workspace: row.workspace.map(PathBuf::from),
        command: serde_json::from_str(&row.command).unwrap_or_else(|_| vec![row.command]),
        started: timestamp(row.started),
        ended: ended.map(timestamp),
        state,
    }))
}
