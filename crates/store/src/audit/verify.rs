//! Checks every chain, and that no sandbox is missing.

use super::chain_check::ChainCheck;
use super::entries::{self, Entry};
use super::log::Log;
use super::number_set::NumberSet;
use super::signing::Signer;
use super::{AuditError, Finding, Problem, PublicKey, Report};
use crate::Home;

/// Checks the runs named `sandbox`, or the whole log, against `key` or else the home's own key.
pub fn verify(
    home: &Home,
    sandbox: Option<&str>,
    key: Option<PublicKey>,
) -> Result<Report, AuditError> {
    let log = Log::open(home)?;
    let key = match (key, &log) {
        (None, Some(log)) => own_key(log)?,
        _ => key,
    };
    let Some((log, key)) = log.zip(key) else {
        return match sandbox {
            Some(name) => Err(AuditError::UnknownSandbox(name.to_owned())),
            None => Ok(Report { ok: true, ..Report::default() }),
        };
    };
    let mut verifier = Verifier::new(key);
    entries::walk(&log, &key, sandbox, &mut |entry| {
        verifier.feed(entry);
        Ok(())
    })?;
    Ok(verifier.finish())
}

/// The key that checks this home's log and its exports. `None` until something is recorded.
pub fn public_key(home: &Home) -> Result<Option<PublicKey>, AuditError> {
    Ok(Signer::read(home)?.map(|signer| signer.public_key()))
}

/// From the key file: whoever can edit the database can edit the copy in it too.
fn own_key(log: &Log) -> Result<Option<PublicKey>, AuditError> {
    // Read first, since a first run stores its key before its record.
    let empty = entries::highest_number(log)? == 0;
    match public_key(&log.home)? {
        None if !empty => Err(AuditError::SigningKeyLost(Signer::path(&log.home))),
        key => Ok(key),
    }
}

pub(super) struct Verifier {
    key: PublicKey,
    report: Report,
    current: Option<ChainCheck>,
    highest_number: i64,
    accounted_for: NumberSet,
}

impl Verifier {
    pub fn new(key: PublicKey) -> Self {
        let report = Report { public_key: Some(key), ..Report::default() };
        Self { key, report, current: None, highest_number: 0, accounted_for: NumberSet::default() }
    }

    /// An entry outside any chain can only come from an altered export, whose signature shows it.
    pub fn feed(&mut self, entry: Entry) {
        match (entry, &mut self.current) {
            (Entry::Event(event), Some(chain)) => chain.event(&event),
            (Entry::Checkpoint(checkpoint), Some(chain)) => {
                chain.checkpoint(&checkpoint, &self.key)
            }
            (Entry::Event(_) | Entry::Checkpoint(_), None) => {}
            (Entry::HighestNumber(number), _) => self.highest_number = number,
            (Entry::Sandbox { record, lock }, _) => {
                self.finish_chain();
                self.accounted_for.add(record.number, record.number);
                self.current = Some(ChainCheck::new(record, lock));
            }
            (Entry::Pruning(pruning), _) => match pruning.ranges(&self.key) {
                Some(ranges) => {
                    for (first, last) in ranges {
                        self.accounted_for.add(first, last);
                        let count = last.saturating_sub(first).saturating_add(1);
                        self.report.pruned = self.report.pruned.saturating_add(count);
                    }
                }
                None => self.report.findings.push(Finding::general(
                    Problem::BadSignature,
                    "the trace of a prune was altered, or signed by another key",
                )),
            },
        }
    }

    pub fn finish(mut self) -> Report {
        self.finish_chain();
        for (first, last) in self.accounted_for.gaps(self.highest_number) {
            let which = match first == last {
                true => format!("sandbox number {first} was"),
                false => format!("sandboxes number {first} to {last} were"),
            };
            let message = format!("{which} removed, and not by `stockade audit prune`");
            self.report.findings.push(Finding::general(Problem::SandboxRemoved, message));
        }
        Report { ok: self.report.findings.is_empty(), ..self.report }
    }

    fn finish_chain(&mut self) {
        match self.current.take().map(ChainCheck::finish) {
            Some(Ok(intact)) => self.report.sandboxes.push(intact),
            Some(Err(finding)) => self.report.findings.push(finding),
            None => {}
        }
    }
}
