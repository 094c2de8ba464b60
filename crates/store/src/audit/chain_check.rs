//! Checks one sandbox's chain, an entry at a time and in constant memory.

use super::liveness::Liveness;
use super::records::{Checkpoint, EventRow, SandboxRow};
use super::signing::Hash;
use super::{Finding, Problem, PublicKey, SandboxReport};
use crate::SandboxState;

pub(super) struct ChainCheck {
    record: SandboxRow,
    lock: Liveness,
    /// The last link that holds.
    seq: i64,
    hash: Hash,
    /// The last link that the run itself signed; `None` until its record is vouched for.
    signed: Option<i64>,
    ending: Option<SandboxState>,
    fault: Option<Fault>,
}

/// The first thing wrong with the chain.
enum Fault {
    Record,
    NoStart,
    Signature {
        seq: i64,
    },
    /// The links hold, but not the signature over them: the hashes were worked out afresh.
    Rewritten {
        first: i64,
    },
    Edited,
    /// Another event, whose hash is `found`, stands where the next should.
    Displaced {
        found: Vec<u8>,
        otherwise: Problem,
    },
    Moved,
    AfterEnd,
    SignedTailGone,
    NoEnding,
}

impl ChainCheck {
    pub fn new(record: SandboxRow, lock: Liveness) -> Self {
        Self { hash: record.hash(), record, lock, seq: 0, signed: None, ending: None, fault: None }
    }

    pub fn event(&mut self, event: &EventRow) {
        let next = self.seq + 1;
        let hash = event.hash_at(next, &self.hash);
        let fits = event.hash == hash;
        self.fault = match &self.fault {
            // The missing event has turned up further on.
            Some(Fault::Displaced { found, .. }) if fits || *found == hash => Some(Fault::Moved),
            Some(_) => return,
            None if self.signed.is_none() => Some(Fault::NoStart),
            None if self.ending.is_some() => Some(Fault::AfterEnd),
            None if fits && event.seq == next => {
                (self.seq, self.hash) = (next, hash);
                None
            }
            None if fits => Some(Fault::Edited),
            None => {
                let otherwise = match event.seq.cmp(&next) {
                    std::cmp::Ordering::Less => Problem::Inserted,
                    std::cmp::Ordering::Equal => Problem::Edited,
                    std::cmp::Ordering::Greater => Problem::Removed,
                };
                Some(Fault::Displaced { found: event.hash.clone(), otherwise })
            }
        };
    }

    pub fn checkpoint(&mut self, checkpoint: &Checkpoint, key: &PublicKey) {
        if self.fault.is_some() {
            return;
        }
        if checkpoint.seq < self.seq || !checkpoint.is_signed_by(key) {
            self.fault = Some(Fault::Signature { seq: checkpoint.seq });
        } else if checkpoint.seq > self.seq {
            self.fault = Some(Fault::SignedTailGone);
        } else if checkpoint.hash != self.hash {
            let first = self.signed.unwrap_or_default() + 1;
            self.fault =
                Some(if self.seq == 0 { Fault::Record } else { Fault::Rewritten { first } });
        } else if checkpoint.kind == Checkpoint::CRASH {
            self.ending = Some(SandboxState::Crashed);
        } else {
            self.signed = Some(self.seq);
            if checkpoint.kind == Checkpoint::SEAL {
                self.ending = Some(SandboxState::Ended);
            }
        }
    }

    pub fn finish(mut self) -> Result<SandboxReport, Finding> {
        let state = self.ending.or(match self.lock {
            Liveness::Held => Some(SandboxState::Running),
            Liveness::Abandoned => Some(SandboxState::Crashed),
            Liveness::Absent => None,
        });
        match (self.fault.take(), self.signed, state) {
            (Some(fault), ..) => Err(self.explain(fault)),
            (None, None, _) => Err(self.explain(Fault::NoStart)),
            (None, _, None) => Err(self.explain(Fault::NoEnding)),
            (None, Some(signed_events), Some(state)) => {
                let SandboxRow { id, name, .. } = self.record;
                Ok(SandboxReport {
                    id,
                    name,
                    state,
                    events: self.seq,
                    signed_events,
                    head: self.hash,
                })
            }
        }
    }

    fn explain(self, fault: Fault) -> Finding {
        let (last, next) = (self.seq, self.seq + 1);
        let at_next = |problem, what: &str| (problem, Some(next), format!("event {next} {what}"));
        let (problem, seq, message) = match fault {
            Fault::Record => (Problem::RecordEdited, None, "its record was edited".to_owned()),
            Fault::NoStart => {
                (Problem::BadSignature, None, "its record has no signature".to_owned())
            }
            Fault::Signature { seq } => (
                Problem::BadSignature,
                Some(self.signed.unwrap_or_default() + 1),
                format!("the checkpoint at event {seq} was altered, or signed by another key"),
            ),
            Fault::Rewritten { first } => (
                Problem::Edited,
                Some(first),
                format!(
                    "events {first} to {last} differ from those signed: one or more were rewritten, with their hashes"
                ),
            ),
            Fault::Displaced { otherwise: Problem::Removed, .. } => {
                at_next(Problem::Removed, "was removed")
            }
            Fault::Displaced { otherwise: Problem::Inserted, .. } => {
                at_next(Problem::Inserted, "has an inserted event in its place")
            }
            Fault::Edited | Fault::Displaced { .. } => at_next(Problem::Edited, "was edited"),
            Fault::Moved => at_next(Problem::Reordered, "was reordered"),
            Fault::AfterEnd => at_next(Problem::Inserted, "was inserted after the chain had ended"),
            Fault::SignedTailGone => {
                at_next(Problem::CutTail, "and all after it were removed: the tail was cut")
            }
            Fault::NoEnding => (
                Problem::CutTail,
                Some(next),
                format!(
                    "the chain stops after event {last} with no seal and no sign of a crash: \
                     the tail was cut, or lost in a power failure"
                ),
            ),
        };
        let (sandbox, sandbox_id) = (Some(self.record.name), Some(self.record.id));
        Finding { problem, sandbox, sandbox_id, seq, message }
    }
}
