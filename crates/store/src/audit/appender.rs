//! Starts one sandbox's chain and extends it, a transaction at a time.

use super::event::{BoundedEvent, cut};
use super::liveness::{HeldLock, Liveness, LockFile};
use super::log::{Log, OpeningLog};
use super::records::{Checkpoint, EventRow, SandboxRow};
use super::signing::{Hash, Signer};
use super::{AuditError, NewSandbox, names, reserve};
use crate::StorageError;
use crate::database::now;
use crate::files::{self, FileIdentity};

/// A prompt given as an argument can be long; the rest of a longer command is left out.
const MAX_COMMAND_BYTES: usize = 64 * 1024;
/// A chain of this length may go on to fill the disk. Shorter ones see to that as they close.
const EVENTS_BEFORE_RESERVE: i64 = 256;

pub(super) struct Appender {
    pub sandbox: SandboxRow,
    log: Log,
    identity: Option<FileIdentity>,
    signer: Signer,
    lock: HeldLock,
    /// The last committed event. It moves only after a commit, so a failed one leaves no hole.
    seq: i64,
    hash: Hash,
    signed_seq: i64,
}

impl Appender {
    /// Clears up after dead runs, then stores and signs the sandbox's record.
    pub fn begin(log: OpeningLog, name: String, new: NewSandbox) -> Result<Self, AuditError> {
        let mut sandbox = SandboxRow {
            number: 0,
            id: hex::encode(files::random::<8>()?),
            name,
            pid: std::process::id().into(),
            backend: new.backend,
            workspace: new.workspace.map(|path| path.to_string_lossy().into_owned()),
            command: command_json(new.command),
            started: now(),
        };
        let log = log.finish()?;
        let home = &log.home;
        let identity = files::identity(&log.path)?;
        // Being the only writer also keeps two runs from taking one name.
        let (signer, lock, dead) = log.write(|| {
            let signer = log.signer_or_adopt()?;
            let mut dead = Vec::new();
            for other in LockFile::list(home)? {
                if other.probe()? != Liveness::Held {
                    mark_crashed(&log, &signer, &other)?;
                    dead.push(other);
                } else if other.name == sandbox.name && other.name != names::OPERATOR {
                    return Err(AuditError::NameInUse(other.name));
                }
            }
            log.read(|connection| {
                sandbox.insert(connection)?;
                Checkpoint::sign(&signer, Checkpoint::START, 0, &sandbox.hash(), sandbox.started)
                    .insert(connection, sandbox.number)
            })?;
            let lock = LockFile::of(home, &sandbox).hold(&sandbox, &signer)?;
            Ok((signer, lock, dead))
        })?;
        dead.iter().for_each(LockFile::remove);
        let hash = sandbox.hash();
        Ok(Self { sandbox, log, identity, signer, lock, seq: 0, hash, signed_seq: 0 })
    }

    pub fn wal_path(&self) -> std::path::PathBuf {
        self.log.path.with_extension("db-wal")
    }

    /// How many stored events no checkpoint covers yet.
    pub fn unsigned(&self) -> usize {
        (self.seq - self.signed_seq) as usize
    }

    /// Commits all of `events` or none, followed by a checkpoint of the given kind.
    pub fn append<'a>(
        &mut self,
        events: impl Iterator<Item = &'a BoundedEvent>,
        checkpoint: Option<&str>,
    ) -> Result<(), AuditError> {
        // SQLite would go on writing to a deleted file, where nobody could read the events.
        if files::identity(&self.log.path)? != self.identity {
            return Err(AuditError::LogReplaced(self.log.path.clone()));
        }
        let (mut seq, mut hash) = (self.seq, self.hash);
        let insert = |connection: &_| {
            for event in events {
                seq += 1;
                let mut row = unhashed_row(event, seq);
                hash = row.hash_at(seq, &hash);
                row.hash = hash.to_vec();
                row.insert(connection, self.sandbox.number)?;
            }
            checkpoint.map_or(Ok(()), |kind| {
                Checkpoint::sign(&self.signer, kind, seq, &hash, now())
                    .insert(connection, self.sandbox.number)
            })
        };
        self.log.write(|| Ok(self.log.read(insert)?))?;
        if (self.seq..seq).contains(&EVENTS_BEFORE_RESERVE) {
            reserve::keep(&self.log.home);
        }
        (self.seq, self.hash) = (seq, hash);
        if checkpoint.is_some() {
            self.signed_seq = seq;
        }
        Ok(())
    }

    /// Commits the last events and ends the chain.
    pub fn seal<'a>(
        mut self,
        events: impl Iterator<Item = &'a BoundedEvent>,
    ) -> Result<(), AuditError> {
        self.append(events, Some(Checkpoint::SEAL))?;
        self.lock.release();
        self.log.close();
        Ok(())
    }
}

/// Signs the end of a chain whose run died, so that it cannot be cut any shorter unnoticed.
fn mark_crashed(log: &Log, signer: &Signer, lock: &LockFile) -> Result<(), StorageError> {
    let Some(sandbox) = log.read(|connection| SandboxRow::read(connection, lock.number))? else {
        return Ok(());
    };
    if lock.probe_signed(&sandbox, &signer.public_key())? != Liveness::Abandoned {
        return Ok(());
    }
    log.read(|connection| {
        if Checkpoint::ending(connection, sandbox.number)?.is_some() {
            return Ok(());
        }
        let (seq, hash, time) = match EventRow::last(connection, sandbox.number)? {
            Some(last) => (last.seq, last.hash, last.time),
            None => (0, sandbox.hash().to_vec(), sandbox.started),
        };
        Checkpoint::sign(signer, Checkpoint::CRASH, seq, &hash, time)
            .insert(connection, sandbox.number)
    })
}

fn unhashed_row(bounded: &BoundedEvent, seq: i64) -> EventRow {
    let event = &bounded.event;
    EventRow {
        seq,
        time: bounded.time,
        kind: event.kind.as_str().to_owned(),
        verdict: event.verdict.as_str().to_owned(),
        rule: event.rule.clone(),
        host: event.host.clone(),
        port: event.port.map(i64::from),
        method: event.method.clone(),
        path: event.path.clone(),
        detail: bounded.detail_json.clone(),
        hash: Vec::new(),
    }
}

fn command_json(command: Vec<String>) -> String {
    let mut kept = Vec::new();
    let mut room = MAX_COMMAND_BYTES;
    for mut argument in command {
        if cut(&mut argument, room) || room == 0 {
            kept.push(argument + "…");
            break;
        }
        room = room.saturating_sub(argument.len() + 1);
        kept.push(argument);
    }
    serde_json::Value::from(kept).to_string()
}
